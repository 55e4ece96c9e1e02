"""Several tabs and people on one page, and labels that change while it is open."""

import random
import shutil
import socket
import subprocess
import time

import numpy as np
import pandas
import pytest
from browsing import SCRIPT, expect, logged, page, press, shown, standing  # noqa: F401

from mlcll.evidence.answers import read_answers


def restart(serve, server, *flags):
    server.kill()
    server.wait()
    return serve(*flags, port=None)


@pytest.mark.slow
def test_of_two_tabs_answers_to_one_question_the_later_stands_until_it_is_undone(page, serve, world):
    server, other = serve(*(flags := [*world.flags, "--per-row", 1])), page.context.new_page()
    page.goto(server.address)
    question = shown(page)
    restart(serve, server, *flags)
    other.goto(server.address)
    assert press(other, "y") == press(page, "n") == question
    assert standing(world) == {question: "no"}
    press(page, "u")
    assert standing(world) == {question: "yes"}


@pytest.mark.slow
def test_the_log_is_what_three_tabs_were_told_whatever_they_do(page, serve, world):
    server, rng = serve(*(flags := [*world.flags, "--per-row", 1])), random.Random(0)
    tabs = {tab: [] for tab in (page, page.context.new_page(), page.context.new_page())}
    for tab in tabs:
        tab.goto(server.address)
    for step in range(70):
        tab, action = rng.choice(list(tabs)), rng.choice(["y", "n", "y", "n", "u", "u", "reload"])
        question = shown(tab)
        if step % 25 == 20:  # the key is pressed while the server is away
            server.kill()
            server.wait()
        if action == "reload":
            tab.evaluate("setTimeout(() => location.reload())") if server.poll() is not None else tab.reload()
        else:
            tab.keyboard.press(action)
            tabs[tab] = tabs[tab][:-1] if action == "u" else [*tabs[tab], (*question, action == "y")]
        if server.poll() is not None:
            server = serve(*flags, port=None)
            tab.goto(server.address)
        shown(tab)
        assert sorted(logged(world)) == sorted(said for told in tabs.values() for said in told)
        assert tab.locator("#last b").all_inner_texts() == ["yes" if said[2] else "no" for said in tabs[tab][-1:]]


@pytest.mark.slow
def test_sorting_the_log_or_saving_an_older_copy_over_it_loses_no_correction(page, serve, world):
    server = serve(*(flags := [*world.flags, "--per-row", 1]))
    page.goto(server.address)
    first, older = press(page, "y"), world.log.read_bytes()
    second = press(page, "y")
    page.goto(server.address + "progress?find=" + "+".join(first))
    page.wait_for_selector("[data-state=ready]")
    world.log.write_bytes(older)
    for word in ("Skip", "No"):
        page.locator("#logged .answer").get_by_role("button", name=word).click()
    expect(page.locator("#words")).to_contain_text("1 yes, 1 no, 0 skipped")
    expect(page.locator(f"[data-label={first[1]}] [data-count=no]")).to_have_text("1")
    server.kill()
    pandas.read_csv(world.log, dtype=str).sort_values("answer").to_csv(world.log, index=False)
    assert sorted(logged(world)) == sorted([(*first, False), (*second, True)])
    page.goto(restart(serve, server, *flags).address)
    expect(page.locator("#count")).to_have_text("2 answered")


@pytest.mark.slow
def test_the_last_question_can_be_taken_from_a_lost_tab(page, serve, world):
    world.table[:1].to_csv(world.path, index=False)
    address, other = serve(*world.flags, "--text", "text").address, page.context.new_page()
    page.goto(address)
    page.wait_for_selector("[data-state=ready]")
    other.goto(address)
    other.get_by_role("button", name="Answer them here").click()
    expect(other.locator("#ticks label")).to_have_count(5)
    other.locator("#row").press("Enter")  # the hidden button keeps the focus until the next frame
    expect(other.locator("#done")).to_be_visible()


@pytest.mark.slow
def test_labels_change_on_the_page_and_another_tab_follows(page, serve, world):
    address, editor = serve(*world.flags, "--per-row", 1).address, page.context.new_page()
    page.goto(address)
    row, label = shown(page)
    editor.goto(address + "labels")

    def change(action, name, *cells):
        editor.wait_for_selector("[data-state=ready]")
        home = editor.locator("details").filter(has=editor.get_by_text(name, exact=True)) if name else editor
        if name:
            home.locator("summary").click()
        form = home.locator(f"[data-action={action}]")
        for field, cell in zip(form.locator("input:visible").all(), cells, strict=True):
            field.fill(cell)
        with editor.expect_navigation():
            form.get_by_role("button").click()
            if action not in ("add", "describe"):
                editor.get_by_role("button", name="Go ahead").click()

    change("rename", label, "renamed")
    with page.expect_navigation():
        page.keyboard.press("y")
    expect(page.locator("#count")).to_have_text("1 answered")
    second, third, fourth, fifth = (other for other in world.truth if other != label)
    change("add", "", "<b>new", SCRIPT)
    change("merge", second, third, "both")
    change("split", fourth, "one", "the first", "two", "")
    change("describe", "one", "told anew")
    change("retire", fifth)
    assert set(editor.locator("summary .name").all_inner_texts()) == {"renamed", "<b>new", "both", "one", "two"}
    assert pandas.read_csv(world.flags[4], index_col="label").description["one"] == "told anew"
    editor.goto(address + "progress")
    expect(editor.locator("#logged .answer")).to_contain_text(f"renamed · {row}")
    assert editor.evaluate("window.ran") is None


@pytest.mark.slow
def test_a_wide_table_neither_fills_the_storage_nor_breaks_its_names_on_a_phone(page, serve, world):
    numbers = pandas.DataFrame(np.random.default_rng(0).normal(size=(80, 1536))).add_prefix("dimension_")
    numbers.assign(id=range(80)).to_csv(world.path, index=False)
    page.set_viewport_size({"width": 640, "height": 340})
    page.goto(serve(*world.flags, "--per-row", 1).address)
    for _ in range(60):
        press(page, "n")
    assert len(logged(world)) == 60
    assert page.locator("#row").bounding_box()["height"] > 250
    assert page.locator("#row dt").first.bounding_box()["height"] < 30
    expect(page.get_by_role("button", name="Yes")).to_be_in_viewport(ratio=1)


NGINX = """
daemon off; master_process off; pid {home}/pid; error_log stderr; events {{}}
http {{
  access_log off; client_body_temp_path {home}; proxy_temp_path {home};
  fastcgi_temp_path {home}; uwsgi_temp_path {home}; scgi_temp_path {home};
  server {{ listen 127.0.0.1:{port}; location /team/tags/ {{ proxy_pass http://127.0.0.1:{inner}{ending}; }} }}
}}
"""


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["", "/"], ids=["prefix kept", "prefix removed"])
def test_two_named_people_answer_behind_nginx(page, serve, world, tmp_path, ending):
    if not (nginx := shutil.which("nginx", path="/usr/sbin") or shutil.which("nginx")):
        pytest.skip("needs nginx")
    server = serve(*world.flags, "--per-row", 1, "--host", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "nginx.conf").write_text(NGINX.format(home=tmp_path, port=port, inner=server.port, ending=ending))
    outside = f"http://127.0.0.1:{port}/team/tags/"
    with subprocess.Popen([nginx, "-e", "stderr", "-c", tmp_path / "nginx.conf"]) as proxy:
        try:
            while not (tmp_path / "pid").exists() and proxy.poll() is None:
                time.sleep(0.05)
            for name, tab in (("desk 1", page), ("desk 2", page.context.browser.new_page())):
                tab.goto(outside + server.address.split("/")[-2])
                tab.get_by_role("textbox", name="Your name").fill(name)
                tab.keyboard.press("Enter")
                row, label = press(tab, "y")
                tab.reload()
                press(tab, "n")
            for path in ("", "progress", "labelled", "static/ask.js", "wrong/"):
                assert page.request.get(outside + path).status == 403
            assert page.request.post(outside + "answer", data={"id": row, "label": label, "answer": "no"}).status == 403
        finally:
            proxy.terminate()
    assert [line.source for line in read_answers([world.log], "id")[0].answers] == ["desk 1"] * 2 + ["desk 2"] * 2
