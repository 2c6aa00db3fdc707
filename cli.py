"""Run fieldshot from a checkout: the same program as the installed `fieldshot` command."""

from fieldshot.commands import main

if __name__ == "__main__":
    main()
