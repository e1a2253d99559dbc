import type { JSX } from "preact";
import { Guide } from "../shared/guide.js";
import { mount } from "../shared/shell.js";
import type { Params } from "../shared/url.js";
import { FixNext } from "./causes.js";
import { CompareRuns } from "./changes.js";
import { CheckView, checkTab } from "./check.js";
import { ModelPage } from "./model.js";
import { Operators } from "./operators.js";
import { Overview } from "./overview.js";
import { page } from "./page.js";
import { Trend } from "./trend.js";

const VIEWS = {
  "": "Overview",
  fix: page.fixNext.length > 0 ? `Fix next (${page.fixNext.length})` : "Fix next",
  operators: "Operators",
  ...Object.fromEntries(page.checks.map(checkTab)),
  trend: "Trend",
  compare: "Compare",
  guide: "Guide",
};

const FILES = ["coverage.json", "coverage.csv", "junit.xml", "summary.md"];

function View({ params }: { params: Params }): JSX.Element {
  if (params.model) return <ModelPage modelKey={params.model} params={params} />;
  const check = page.checks.find(({ view }) => view === params.view);
  if (check) return <CheckView {...check} />;
  switch (params.view) {
    case "fix":
      return <FixNext params={params} />;
    case "operators":
      return <Operators params={params} />;
    case "trend":
      return <Trend params={params} />;
    case "compare":
      return <CompareRuns params={params} />;
    case "guide":
      return <Guide />;
    default:
      return <Overview params={params} />;
  }
}

mount({ kind: "coverage", ...page, files: FILES, views: VIEWS, View });
