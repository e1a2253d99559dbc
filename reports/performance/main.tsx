import type { JSX } from "preact";
import { Guide } from "../shared/guide.js";
import { mount } from "../shared/shell.js";
import type { Params } from "../shared/url.js";
import { CompareRuns } from "./changes.js";
import { ModelPage } from "./model.js";
import { Overview } from "./overview.js";
import { page } from "./page.js";

const VIEWS = { "": "Overview", compare: "Compare", guide: "Guide" };
const FILES = ["performance.json", "performance.csv"];

function View({ params }: { params: Params }): JSX.Element {
  if (params.model) return <ModelPage modelKey={params.model} params={params} />;
  if (params.view === "compare") return <CompareRuns params={params} />;
  return params.view === "guide" ? <Guide /> : <Overview params={params} />;
}

mount({ kind: "performance", ...page, files: FILES, views: VIEWS, View });
