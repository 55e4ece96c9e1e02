// A screen of one question: its label, large and in a colour of its own.

import { byId, labels } from "./row.js";

const GOLDEN_ANGLE = 137.5; // neighbouring labels get hues far apart

let shown = [];

// Shows the question's label, and gives whether it differs from the one before.
export function showLabels(questions) {
  shown = questions;
  const { label } = questions[0];
  if (byId("label").textContent === label) return false; // so that a screen reader does not repeat it through a run
  const { description, number } = labels.get(label);
  byId("label").textContent = label;
  byId("description").textContent = description === label ? "" : description;
  byId("subject").scrollTop = 0;
  byId("subject").style.setProperty("--hue", 250 + number * GOLDEN_ANGLE);
  return true;
}

export const answers = (answer) => [{ label: shown[0].label, answer }];

export const ticked = () => [];

export function handleKey() {}

export function onPick() {}
