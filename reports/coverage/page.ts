import type { CoveragePage } from "../../src/publish/page-data.js";
import { embeddedData, rowFinder } from "../shared/data.js";

export const page = embeddedData<CoveragePage>();

export const findRow = rowFinder([...page.rows, ...page.operatorRows]);
