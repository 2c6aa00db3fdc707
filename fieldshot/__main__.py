from fieldshot.commands import main

main()
