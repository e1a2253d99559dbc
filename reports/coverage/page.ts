import type { CoveragePage } from "../../src/report/page-data.js";
import { embeddedData } from "../shared/data.js";

export const page = embeddedData<CoveragePage>();

export const positions = new Map(page.rows.map((row, position) => [row.key, position]));
