"""From `nightly collect` through the store to the page, in Chromium."""

import shlex

from ..ci.nightly.workbench import converge


def open_report(page, repo):
    assert converge("report", "--out", repo.scratch / "site").code == 0
    page.goto((repo.scratch / "site" / "index.html").as_uri())


def test_a_night_that_went_red_leads_to_its_commit_and_its_comparison(repo, page):
    repo.recipe("watched", compare={"nightly": True}, owners=["ada"])
    repo.recipe("other")
    repo.commit()
    converge("accept", "watched", "--reason", "The start")
    repo.commit()
    assert repo.night().code == 0
    repo.write("train.py", (repo.root / "train.py").read_text().replace("0.95", "0.5"))
    culprit = repo.commit()
    assert repo.night().code == 1

    open_report(page, repo)
    red = page.locator("#new").inner_text()
    assert "watched" in red and "other" in red and "ada" in red
    page.click(f"#changes a:has-text('{culprit[:9]}')")
    page.wait_for_selector(".legendtext")
    assert "changed at step 1" in page.locator("#finding h3").inner_text()
    assert {"base", "head"} <= set(page.locator(".legendtext").all_text_contents())

    page.go_back()
    page.click("#new li a:text-is('other')")
    commands = page.locator(".command").all_inner_texts()
    assert any(culprit[:9] in command and "converge run other" in command for command in commands)
    (bisect,) = [command for command in commands if command.startswith("converge bisect")]
    assert culprit[:10] in converge(*shlex.split(bisect)[1:]).out


def test_a_recipe_is_found_by_keyboard_in_a_few_stops(repo, page):
    repo.recipe("many", name="r{{ n }}", matrix=[{"n": n} for n in range(12)])
    repo.commit()
    repo.night()
    open_report(page, repo)
    assert page.locator(".grid a:not([tabindex='-1'])").count() == 1
    page.keyboard.press("/")
    page.keyboard.type("r11")
    page.keyboard.press("Enter")
    page.wait_for_selector("h1:has-text('r11')")
