// Says which view depends on which state, and starts.
import { applyTheme } from "../common/dom.js";
import { renderAnswer } from "./answer.js";
import { listenToControls, renderControls } from "./controls.js";
import { renderDetails } from "./details.js";
import { renderPanels } from "./panels.js";
import { renderRanks } from "./ranks.js";
import { addView, readUrl, state, update } from "./state.js";
import { listenToTimeline, loadDetail, renderTimeline } from "./timeline.js";
import { renderVerdicts } from "./verdicts.js";

/** @type {(keyof import("./state.js").State)[]} */
const COMMON_KEYS = [
  "track",
  "at",
  "tab",
  "search",
  "baseTrack",
  "baseAt",
  "block",
  "blockAt",
  "segment",
  "stack",
  "theme",
];

addView(["theme"], () => applyTheme(state.theme));
addView(["track", "stack", "theme"], renderAnswer);
addView([...COMMON_KEYS, "mode", "axis", "own"], renderControls);
addView([...COMMON_KEYS, "mode", "axis", "from", "to", "low", "high"], renderTimeline);
addView(["track", "axis", "from", "to"], loadDetail);
addView([...COMMON_KEYS, "sort", "own", "focus"], renderPanels);
addView([...COMMON_KEYS, "own"], renderDetails);
addView(["track"], renderRanks);

renderVerdicts();
listenToControls();
listenToTimeline();
addEventListener("hashchange", readUrl);
addEventListener("resize", () => update({}, true));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => update({}, true));
readUrl();
