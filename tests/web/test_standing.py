"""One standing answer for each person and question, which the running page and a restart agree on."""

import random
from collections import Counter
from contextlib import ExitStack, closing
from itertools import count
from types import SimpleNamespace

import pandas
import pytest

from mlcll import Asker
from mlcll.asking.session import Session, open_log
from mlcll.asking.workspace import Workspace
from mlcll.tagger.fitting import read_training_data
from mlcll.tagger.options import FitOptions

pytest.importorskip("starlette", reason="needs the ask extra")
pytestmark = pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")


class Reference:
    """The rules: a person's later answer replaces their earlier one, and changes of labels carry what holds."""

    def __init__(self):
        self.said, self.changes = [], []

    def say(self, row, label, person, word, request, n_changes):
        """The word None takes back all that the person has said of it."""
        self.said.append(SimpleNamespace(key=(row, label, person), word=word, request=request, n_changes=n_changes))

    def undo(self, requests):
        self.said = [said for said in self.said if said.request not in requests]

    @staticmethod
    def _carried(state, action, old, new):
        after = {key: value for key, value in state.items() if key[1] not in old}
        for row, person in {(row, person) for row, label, person in state if label in old}:
            parts = [state.get((row, label, person), (0, None)) for label in old]
            yeses, noes = ([part for part in parts if part[1] == word] for word in ("yes", "no"))
            if action == "rename":
                after[row, new[0], person] = parts[0]
            elif action == "merge" and yeses:
                after[row, new[0], person] = max(yeses)
            elif len(noes) == len(old):
                after |= {(row, label, person): min(noes) for label in new}
        return after

    def take_back(self, row, label, person):
        """If it is a no to a label that was split, the other parts keep it as their own."""
        state = self._standing()
        for key, (turn, word) in state.items():
            if turn == state[row, label, person][0]:
                self.say(*key, None if key[1] == label else word, "", len(self.changes))

    def state(self):
        return sorted((*key, word) for key, (_, word) in self._standing().items())

    def _standing(self):
        state = {}
        for n_changes, change in enumerate([*self.changes, None]):
            for turn, said in enumerate(self.said):
                before = state.get(said.key, (-1, "skip"))
                if said.n_changes != n_changes:
                    continue
                if said.word is None:
                    state = {key: value for key, value in state.items() if key != said.key or value[0] > turn}
                elif before[1] == "skip" or (before[0] < turn and said.word != "skip"):
                    state[said.key] = turn, said.word
            state = self._carried(state, *change) if change else state
        return state


class Team:
    """Two people's browsers. Each public method but `check` is a step."""

    def __init__(self, world, people, rng):
        self.world, self.people, self.rng, self.options = world, people, rng, FitOptions(**world.keywords)
        self.reference, self.names, self.stack = Reference(), count(), ExitStack()
        self.trail, self.queued = [], []
        self.restart()

    def restart(self):
        from starlette.testclient import TestClient

        from mlcll.web.site import Site

        self.stack.close()
        log = self.stack.enter_context(closing(open_log(self.options)))
        self.workspace = Workspace(lambda: Session(self.world.path, self.options, log, 0, per_row=3))
        self.stack.callback(self.workspace.stop)
        self.client = self.stack.enter_context(
            TestClient(Site(self.workspace, "s").app, base_url="http://127.0.0.1/s/")
        )

    @property
    def _data(self):
        return self.workspace.session.data

    def _post(self, path, **body):
        response = self.client.post(path, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def _body(self, row, questions):
        named = [question | {"request": f"q{next(self.names)}"} for question in questions]
        source, revision = self.rng.choice(self.people), self._data.lineage.revision
        body = {"id": row, "questions": named, "source": source, "revision": revision, "withdraws": []}
        return body, len(self.reference.changes)

    def _deliver(self, body, n_changes):
        self._post("answer", **body)
        for question in body["questions"]:
            self.reference.say(
                body["id"], question["label"], body["source"], question["answer"], question["request"], n_changes
            )
        self.trail.append((body, n_changes))

    def _answered(self, row, labels):
        words = self.rng.choices(["yes", "no", "skip"], [3, 6, 1], k=len(labels))
        return self._body(row, [{"label": label, "answer": word} for label, word in zip(labels, words, strict=True)])

    def _any_screen(self):
        """As a second tab may hold it, with questions that have been answered."""
        return self._answered(self.rng.choice(self._data.ids[:2]), self.rng.sample(self._data.labels, 3))

    def answer_again(self):
        self._deliver(*self._any_screen())

    def answer_next(self):
        if screen := self._post("next")["screen"]:
            self._deliver(*self._answered(screen["id"], [question["label"] for question in screen["questions"]]))

    def search(self):
        for screen in self._post("search", query=self.world.table.text[0])["screens"][:1]:
            self._deliver(*self._answered(screen["id"], [question["label"] for question in screen["questions"]]))

    def add(self):
        added = {"label": self.rng.choice(self._data.labels), "answer": "yes", "added": True}
        self._deliver(*self._body(self.rng.choice(self._data.ids[:2]), [added]))

    def queue(self):
        self.queued.append(self._any_screen())

    def deliver(self):
        while self.queued:
            self._deliver(*self.queued.pop(0))

    def resend(self):
        for body, _ in self.trail[-1:]:
            self._post("answer", **body)

    def correct(self):
        if logged := self.workspace.session.logged:
            reply = self.rng.choice([candidate for candidate in logged if candidate.is_carried] or logged)
            row, label = self._data.ids[reply.row], self._data.labels[reply.label]
            word = self.rng.choice(["yes", "no", "skip"])
            body, n_changes = self._body(row, [{"label": label, "answer": word, "withdraws": [reply.request]}])
            self.reference.take_back(row, label, reply.source)
            self._deliver(body, n_changes)
            self.trail.pop()

    def undo(self):
        if self.trail and self.trail[-1][1] == len(self.reference.changes):
            body, _ = self.trail.pop()
            undos = [
                question | {"answer": "undo", "withdraws": [question["request"]]} for question in body["questions"]
            ]
            self._post("answer", **self._body(body["id"], undos)[0])
            self.reference.undo([question["request"] for question in body["questions"]])

    def _change(self, action):
        old = self.rng.sample(self._data.labels, 1 + (action == "merge"))
        new = [f"name {next(self.names)}" for _ in range(1 + (action == "split"))]
        if action != "rename" and self.rng.random() < 0.3:
            new[0] = old[0]
        self._post("edit-label", action=action, labels=old, names=new)
        self.reference.changes.append((action, old, new))

    def change_labels(self):
        self._change(self.rng.choice(["rename", "split", *(["merge"] if len(self._data.labels) > 3 else [])]))

    def change_labels_and_take_it_back(self):
        self.change_labels()
        self.answer_again()
        self._post("edit-label", action="undo")
        action, old, new = self.reference.changes[-1]
        if action == "rename":
            self.reference.changes.append((action, new, old))
        else:
            self.reference.undo(
                [question["request"] for question in self.trail[-1][0]["questions"] if question["label"] in new]
            )
            self.reference.changes[-1] = "nothing", [], []
            self.reference.changes.append(("nothing", [], []))

    def check(self):
        session, data = self.workspace.session, read_training_data(self.world.path, self.options, may_be_empty=True)
        assert Counter(session.replies) == Counter(data.judgements.replies(is_logged=True))
        held = sorted(
            (data.ids[reply.row], data.labels[reply.label], reply.source, reply.word) for reply in session.replies
        )
        assert held == self.reference.state()
        assert session.history.n_answers == sum(word != "skip" for *_, word in held)


STEPS = {Team.answer_again: 5, Team.correct: 4, Team.add: 2, Team.undo: 2, Team.change_labels: 3, Team.queue: 2}


@pytest.mark.parametrize("seed", [11, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (*range(11), 12, 13))])
def test_the_page_a_restart_and_the_rules_agree_after_every_step(world, seed):
    world.table[:12].to_csv(world.path, index=False)
    steps = {step: 1 for name, step in vars(Team).items() if not name.startswith("_") and name != "check"} | STEPS
    team, done = Team(world, ["desk 1", "desk 2" if seed % 2 else ""], rng := random.Random(seed)), []
    with team.stack:
        for step in rng.choices(list(steps), list(steps.values()), k=50):
            print(step.__name__)
            step(team)
            team.check()
            done.append(step)
    assert len(set(done)) > 7


def test_the_log_replaces_a_persons_sheet_and_a_crowds_table_keeps_its_votes(world, tmp_path):
    question = {"id": "r0-0", "label": "billing"}
    crowd = pandas.DataFrame([question | {"answer": word, "source": "vendor"} for word in ("yes", "yes", "no")])
    sheet = pandas.DataFrame([question | {"answer": "no", "source": "Desk 1", "one_in": ""}])
    keywords = world.keywords | {"answers": [world.log, crowd, sheet]}

    def words():
        data = read_training_data(world.path, FitOptions(**keywords))
        return Counter(reply.word for is_logged in (True, False) for reply in data.judgements.replies(is_logged))

    with Asker(world.path, **keywords) as asker:
        asker.answer(asked := SimpleNamespace(**question, one_in=0), "yes", source="desk 1")
        assert words() == Counter(reply.word for reply in asker._session.replies) == {"yes": 3, "no": 1}
        asker.undo(asked, source="desk 1")
        assert words() == Counter(reply.word for reply in asker._session.replies) == {"yes": 2, "no": 2}


@pytest.mark.parametrize(("source", "words"), [("desk 1", ["no"]), ("", ["yes", "no"])])
def test_in_a_log_of_version_2_a_named_persons_later_answer_counts(world, source, words):
    times = "2026-01-01T10:00:00+00:00", "2026-01-01T10:00:05+00:00"
    lines = [f"r0-0,billing,{word},,{source},{time},{word},2" for word, time in zip(("yes", "no"), times, strict=True)]
    world.log.write_text("\n".join(["id,label,answer,one_in,source,time,request,mlcll_log", *lines[::-1], ""]))
    data = read_training_data(world.path, FitOptions(**world.keywords))
    assert [reply.word for reply in data.judgements.replies(is_logged=True)] == words
