"""An axe-core audit of every screen and dialog, in the light and the dark theme."""

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect


def test_no_screen_has_serious_axe_violation(project, app, open_tab):
    project.label({"season/camB/5.JPG": "Jay"})
    app.start()
    tab, axe, violations = open_tab(), Axe(), []

    def audit_page(name, selector):
        expect(tab.locator(selector).first).to_be_visible()
        tab.wait_until_idle()
        # Only the colours differ between the themes.
        for scheme, options in (("light", {}), ("dark", {"runOnly": ["color-contrast"]})):
            tab.emulate_media(color_scheme=scheme)
            response = axe.run(tab.page, options=options | {"resultTypes": ["violations"]}).response
            violations.extend(
                (name, scheme, violation["id"], [node["target"] for node in violation["nodes"]])
                for violation in response["violations"]
                if violation["impact"] in ("serious", "critical")
            )

    tab.press_keys("Alt+1")
    tab.locator(".group input").first.press_sequentially("pin")
    audit_page("groups", "[role=option]")
    tab.press_keys("Enter")
    audit_page("question", "dialog")
    tab.press_keys("Escape", "Alt+2")
    audit_page("check", ".canvas img")
    tab.press_keys("?")
    audit_page("help", "dialog")
    tab.press_keys("Escape", "Alt+3")
    audit_page("browse", ".tile")
    tab.press_keys("ArrowRight", ".")
    audit_page("preview", "dialog img")
    tab.press_keys("Escape", "Alt+4")
    tab.get_by_label("latitude of camA").fill("-33")
    tab.press_keys("Tab")
    audit_page("deliver", ".chart")
    tab.get_by_role("link", name="Projects").click()
    audit_page("start", ".recent-projects button")
    tab.find_button("Choose…").first.click()
    audit_page("chooser", ".chooser-list button")
    assert violations == []
