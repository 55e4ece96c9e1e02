"""The page under slips of the hand, lost connections and small windows."""

import numpy as np
import pandas
import pytest
from browsing import expect, network, page, screen, standing  # noqa: F401
from PIL import Image

pytestmark = pytest.mark.slow


def keys(page, *names):
    for name in names:
        screen(page)
        page.keyboard.press(name)
    return screen(page)


def ticked(page):
    screen(page)
    return page.locator("#ticks label:has(:checked) .name").all_inner_texts()


def search(page, words):
    page.keyboard.press("/")
    page.fill("#query", words)
    page.keyboard.press("Enter")
    expect(page.locator("#flag")).to_contain_text("Found")


def change(page, address, action, label, *cells):
    """Gives what the page said that it would do."""
    page.goto(address + "labels")
    page.wait_for_selector("[data-state=ready]")
    if label:
        page.locator(f"[data-label='{label}'] summary").click()
    form = page.locator(f"[data-action={action}]:visible")
    for field, cell in zip(form.locator("input:visible").all(), cells, strict=True):
        field.fill(cell)
    form.get_by_role("button").click()
    expect(page.locator("#confirming")).to_be_visible()
    said = page.inner_text("#consequences")
    with page.expect_navigation():
        page.get_by_role("button", name="Go ahead").click()
    return said


def correct(page, label, word):
    page.wait_for_selector("[data-state=ready]")
    page.locator(f"#logged .answer[data-label='{label}']").get_by_role("button", name=word).click()


def test_a_correction_after_a_split_or_a_merge_changes_one_answer(page, serve, world):
    server = serve(*world.flags)
    page.goto(address := server.address)
    row, (first, second, whole, *_) = screen(page)
    keys(page, "1", "2", "Enter")
    assert "keeps the 1 no" in change(page, address, "split", whole, "one", "", "two", "")
    assert "1 yes and 0 noes" in change(page, address, "merge", first, second, "both")
    page.goto(address + "progress")
    expect(page.locator("#logged .answer[data-label=both]")).to_have_count(1)
    for label, word in (("one", "Yes"), ("both", "No")):
        correct(page, label, word)
        expect(page.get_by_role("status")).to_contain_text(f"Saved: {label}")
    server.kill()
    assert [standing(world)[row, label] for label in ("one", "two", "both")] == ["yes", "no", "no"]


def test_a_change_of_labels_can_be_cancelled_undone_and_restored(page, serve, world):
    page.goto(address := serve(*world.flags).address)
    _, (first, second, *_) = screen(page)
    keys(page, "1", "Enter")
    answers, content = standing(world), world.flags[4].read_bytes()
    change(page, address, "merge", first, second, "both")
    assert "earlier answers count again" in change(page, address, "undo", "")
    assert (standing(world), world.flags[4].read_bytes()) == (answers, content)
    page.locator(f"[data-label='{first}'] summary").click()
    page.locator("[data-action=retire]:visible button").click()
    page.get_by_role("button", name="Cancel").click()
    assert "keeps its 1 answer" in change(page, address, "retire", first)
    page.wait_for_selector("[data-state=ready]")
    with page.expect_navigation():
        page.get_by_role("button", name="Restore").click()
    assert standing(world) == answers


def test_a_label_typed_when_its_row_returns_replaces_the_no(page, serve, world):
    page.goto(serve(*world.flags, "--per-row", 2).address)
    row, (label, _) = screen(page)
    keys(page, "Enter")
    search(page, world.table.set_index("id").text[row])
    assert screen(page)[0] == row
    page.keyboard.type(label)
    keys(page, "Enter", "Enter")
    assert standing(world)[row, label] == "yes"


def test_the_row_on_screen_is_not_asked_again_after_a_search_has_found_it(page, serve, world):
    page.goto(serve(*world.flags, "--per-row", 3).address)
    row, labels = screen(page)
    search(page, world.table.set_index("id").text[row])
    assert screen(page) == (row, labels)
    assert keys(page, "1", "Enter", "Escape")[0] != row
    assert len(standing(world)) == 3


@pytest.mark.parametrize("shares_storage", [True, False])
def test_after_a_restart_each_tab_gets_a_new_row(page, serve, world, shares_storage):
    server = serve(*world.flags)
    tabs = page, (page.context if shares_storage else page.context.browser.new_context()).new_page()
    for tab in tabs:
        tab.goto(server.address)
    rows = {screen(tab)[0] for tab in tabs}
    server.kill()
    server.wait()
    for tab in tabs:
        tab.keyboard.press("Enter")
        expect(tab.get_by_role("alert")).to_contain_text("Your answer is kept")
    serve(*world.flags, port=server.port)
    assert len(rows | {screen(tab)[0] for tab in tabs}) == 4


def test_progress_shows_the_corrections_that_were_queued(page, network, serve, world):
    page.goto(address := serve(*world.flags).address)
    row, (label, *_) = screen(page)
    keys(page, "Enter")
    page.goto(address + "progress")
    network.is_down = True
    correct(page, label, "Yes")
    page.goto("about:blank")
    network.is_down = False
    page.goto(address + "progress")
    expect(page.locator(f"#logged [data-label='{label}'] [aria-pressed=true]")).to_have_text("Yes")
    correct(page, label, "No")
    expect(page.locator("#total")).to_have_text("5 answers")
    expect(page.get_by_role("status")).to_contain_text("Saved")
    assert standing(world)[row, label] == "no"


def test_a_second_enter_at_once_saves_nothing(page, serve, world):
    page.goto(serve(*world.flags).address)
    screen(page)
    page.evaluate(
        "for (const delay of [0, 190]) setTimeout(() => document.body.dispatchEvent("
        "new KeyboardEvent('keydown', { key: 'Enter', code: 'Enter', bubbles: true })), delay)"
    )
    page.wait_for_timeout(500)
    screen(page)
    assert len(standing(world)) == 5


def test_ticks_come_back_after_a_search_and_after_an_undo(page, serve, world):
    world.table.loc[77, "text"] += " zeppelin"
    world.table.to_csv(world.path, index=False)
    page.goto(serve(*world.flags).address)
    _, labels = keys(page, "2", "4")
    search(page, "zeppelin")
    keys(page, "Escape")
    assert ticked(page) == labels[1::2]
    _, later = keys(page, "Enter", "1")
    keys(page, "ArrowLeft")
    assert ticked(page) == labels[1::2]
    keys(page, "Enter")
    assert ticked(page) == later[:1]


@pytest.mark.parametrize("button", ["Skip", "Your name"])
def test_enter_saves_after_a_button_was_used_by_keyboard(page, serve, world, button):
    name = "\u0645\u06cc\u0632\u200c\u0647\u0627"  # Persian for "desks", with a zero-width non-joiner
    page.goto(serve(*world.flags).address)
    screen(page)
    page.get_by_role("button", name=button).focus()
    page.keyboard.press("Enter")
    if button != "Skip":
        page.get_by_placeholder("Your name").fill(name)
        page.keyboard.press("Enter")
    row, labels = keys(page, "1")
    keys(page, "Enter")
    assert standing(world)[row, labels[0]] == "yes"
    assert (name in world.log.read_text(encoding="utf-8")) == (button != "Skip")


def test_an_open_tab_sends_what_a_closed_one_left(page, serve, world):
    page.goto(address := serve(*world.flags).address)
    (other := page.context.new_page()).route("**/answer", lambda route: route.abort())
    other.goto(address)
    screen(other)
    with page.expect_response("**/answer"):
        other.keyboard.press("Enter")
        other.close()
    assert len(standing(world)) == 5


@pytest.mark.parametrize("per_row", [1, 5])
def test_a_picture_is_shown_whole_and_a_long_description_can_be_read(page, serve, world, tmp_path, per_row):
    rng = np.random.default_rng(0)
    for row in range(12):
        Image.fromarray(rng.integers(0, 255, (900, 600, 3), np.uint8)).save(tmp_path / f"{row}.jpg")
    pandas.DataFrame({"id": range(12), "picture": [f"{row}.jpg" for row in range(12)]}).to_csv(world.path, index=False)
    world.labels.assign(description=["a long account of it " * 9, *"bcde"]).to_csv(world.flags[4], index=False)
    page.goto(serve(*world.flags, "--image", "picture", "--per-row", per_row).address)
    for width, height in ((1280, 720), (1366, 650), (390, 720)):
        page.set_viewport_size({"width": width, "height": height})
        expect(page.locator("#row img")).to_be_in_viewport(ratio=0.999)
        assert page.locator("#row img").bounding_box()["height"] >= (120 if width < 500 else 200)
    if per_row > 1:
        page.get_by_role("button", name="Read on about billing").click()
        assert page.evaluate(
            "[...document.querySelectorAll('#ticks span')].every((span) => span.scrollHeight <= span.clientHeight + 1)"
        )
        assert not ticked(page)
