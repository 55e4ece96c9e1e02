import pytest
from browsing import SCRIPT, expect, logged, network, page, press, screen, shown  # noqa: F401

from mlcll.evidence.answers import read_answers


@pytest.mark.slow
def test_answering_by_keyboard_with_undo_reload_and_correction(page, serve, world):
    world.table.assign(text=SCRIPT + " " + world.table.text + " " + "w" * 300).to_csv(world.path, index=False)
    world.labels.assign(description=world.labels.description + SCRIPT).to_csv(world.flags[4], index=False)
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(serve(*world.flags, "--per-row", 1).address)
    first, second, third = press(page, "y"), press(page, "n"), press(page, "s")
    assert logged(world) == [(*first, True), (*second, False)]
    expect(page.locator("#row")).to_contain_text(SCRIPT)
    expect(page.locator("#description")).to_contain_text(SCRIPT)
    expect(page.get_by_role("button", name="Yes")).to_be_in_viewport(ratio=1)
    assert page.evaluate("[window.ran, document.images.length, document.documentElement.scrollWidth]") == [None, 0, 360]

    fourth = press(page, "u")
    assert press(page, "u") == third
    assert (shown(page), logged(world)) == (second, [(*first, True)])
    page.get_by_role("button", name="Yes").click()
    assert [press(page, "s"), shown(page)] == [third, fourth]

    page.reload()
    expect(page.locator("#count")).to_have_text("2 answered")
    assert press(page, "u") not in (first, second, third)
    assert shown(page) == third

    page.get_by_role("link", name="Progress").click()
    expect(page.locator(".answer").last).to_contain_text(SCRIPT)
    page.locator(".answer").last.get_by_role("button", name="No").click()
    expect(page.get_by_role("status")).to_contain_text("Saved")
    assert sorted(logged(world)) == sorted([(*first, False), (*second, True)])
    assert page.evaluate("[window.ran, document.images.length, document.documentElement.scrollWidth]") == [None, 0, 360]
    with page.expect_download() as download:
        page.get_by_role("link", name="Download predictions").click()
    assert download.value.path().read_text().startswith("id,labels,billing")


@pytest.mark.slow
def test_the_page_keeps_an_answer_while_the_server_is_gone(page, network, serve, world):
    server = serve(*world.flags, "--per-row", 1)
    page.goto(server.address)
    first, second = press(page, "y"), shown(page)
    server.kill()
    server.wait()
    page.keyboard.press("n")
    expect(page.get_by_role("alert")).to_contain_text("Your answer is kept")
    page.keyboard.press("y")  # answers nothing: the question has not moved on
    serve(*world.flags, "--per-row", 1, port=server.port)
    assert shown(page) not in (first, second)
    expect(page.get_by_role("alert", include_hidden=True)).to_be_empty()
    assert logged(world) == [(*first, True), (*second, False)]

    network.is_down = True
    third = shown(page)
    page.keyboard.press("y")
    expect(page.get_by_role("alert")).to_contain_text("Your answer is kept")
    page.goto("about:blank")
    network.is_down = False
    page.goto(server.address)
    assert shown(page) != third
    assert logged(world)[2:] == [(*third, True)]


@pytest.mark.slow
def test_undo_after_a_reload_takes_back_the_answer_that_was_still_unsent(page, network, serve, world):
    page.goto(serve(*world.flags, "--per-row", 1).address)
    right, mistaken = press(page, "y"), shown(page)
    network.is_down = True
    page.keyboard.press("n")
    expect(page.get_by_role("alert")).to_contain_text("Your answer is kept")
    page.reload()
    network.is_down = False
    press(page, "u")
    assert (shown(page), logged(world)) == (mistaken, [(*right, True)])


@pytest.mark.slow
def test_corrections_made_while_the_server_is_away_are_all_kept_and_leave_the_trail(page, network, serve, world):
    address = serve(*world.flags, "--per-row", 1).address
    page.goto(address)
    asked = [press(page, key) for key in "syyy"]
    page.goto(address + "progress")
    network.is_down = True
    for place in range(3):
        page.locator(".answer").nth(place).get_by_role("button", name="No").click()
    page.goto("about:blank")
    network.is_down = False
    page.goto(address)
    shown(page)
    assert sorted(logged(world)) == sorted((*question, False) for question in asked[1:])
    expect(page.locator("#last b")).to_have_text("skip")


@pytest.mark.slow
def test_only_what_was_read_is_answered_and_the_line_beside_undo_follows_a_copy_of_the_tab(page, serve, world):
    page.goto(serve(*world.flags, "--per-row", 1).address)
    first = shown(page)
    page.get_by_role("button", name="Yes").click()
    press(page, "Space")
    page.get_by_role("button", name="No").focus()
    for _ in range(4):
        shown(page)
        page.keyboard.down("Enter")  # again without `up`, it repeats
    shown(page)
    assert [is_yes for *_, is_yes in logged(world)] == [True, False]

    with page.expect_popup() as opened:
        page.evaluate("open(location.href)")
    press(opened.value, "u")
    expect(page.locator("#last b")).to_have_text("yes")
    assert logged(world) == [(*first, True)]


def test_screens_by_keyboard_alone_with_another_label_an_undo_and_a_search(page, serve, world):
    world.table.loc[77, "text"] += " zeppelin"
    world.table.to_csv(world.path, index=False)
    world.labels.assign(description=world.labels.description + SCRIPT).to_csv(world.flags[4], index=False)
    page.goto(serve(*world.flags, "--per-row", 3).address)
    row, labels = screen(page)
    for key in ("1", "2", "3", "2", "Enter"):
        page.keyboard.press(key)
    second, more = screen(page)
    first = [(row, label, is_yes) for label, is_yes in zip(labels, (True, False, True), strict=True)]
    assert logged(world) == first

    other = min(set(world.truth) - set(more))
    page.keyboard.type(other[:4])
    expect(page.get_by_role("option", selected=True)).to_contain_text(other)
    page.keyboard.press("Enter")
    assert logged(world) == first
    page.keyboard.press("Enter")
    third = screen(page)
    assert logged(world)[3:] == [*((second, label, False) for label in more), (second, other, True)]
    assert [line.label for line in read_answers([world.log], "id")[0].answers if line.is_added] == [other]

    page.keyboard.press("ArrowLeft")
    assert (screen(page), logged(world)) == ((second, [*more, other]), first)
    page.keyboard.press("ArrowRight")
    assert (screen(page), logged(world)) == (third, first)

    page.keyboard.type("/Zeppelin")
    page.keyboard.press("Tab")
    page.keyboard.type("praise")
    page.keyboard.press("Enter")
    expect(page.locator("#flag")).to_have_text("Found: 1 of 1")
    found, labels = screen(page)
    page.keyboard.press(str(labels.index("praise") + 1))
    page.keyboard.press("Enter")
    assert screen(page) == third
    assert logged(world)[3:] == [("r0-77", label, label == "praise") for label in labels]
    assert (found, {line.one_in for line in read_answers([world.log], "id")[0].answers[3:]}) == ("r0-77", {0})
    assert page.evaluate("[window.ran, document.images.length]") == [None, 0]


@pytest.mark.slow
def test_one_key_answers_a_choice_of_one(page, serve, world):
    page.goto(serve(*world.flags, "--exclusive", "--per-row", 3).address)
    row, labels = screen(page)
    expect(page.get_by_role("heading", name="Pick the label that applies")).to_be_visible()
    page.keyboard.press("2")
    second, more = screen(page)
    first = [(row, label, label == labels[1]) for label in labels]
    assert logged(world) == first and second != row
    page.keyboard.press("0")
    third, _ = screen(page)
    assert logged(world) == [*first, *((second, label, False) for label in more)]

    page.get_by_role("radio").first.focus()
    page.keyboard.press("ArrowDown")  # which only moves the choice
    assert screen(page)[0] == third and len(logged(world)) == 6
    page.keyboard.press("ArrowLeft")
    assert screen(page) == (second, more) and logged(world) == first
    page.get_by_role("radio").first.click()
    assert screen(page)[0] == third and logged(world)[3:] == [(second, label, label == more[0]) for label in more]


@pytest.mark.slow
def test_a_group_beside_free_labels_takes_one_of_its_own_and_waits_for_enter(page, serve, world):
    world.labels.assign(one_of=[SCRIPT] * 3 + [""] * 2, parent=["", "login", "", "", ""]).to_csv(
        world.flags[4], index=False
    )
    page.goto(serve(*world.flags).address)
    row, _ = screen(page)
    expect(page.locator("#ticks .group")).to_have_text(f"One of {SCRIPT}")
    for key in "234":  # the last replaces the one before, and brings its parent
        page.keyboard.press(key)
    assert logged(world) == []
    page.keyboard.press("Enter")
    screen(page)
    assert sorted(logged(world)) == [(row, label, label in ("crash", "login", "praise")) for label in world.truth]
    assert page.evaluate("window.ran") is None
