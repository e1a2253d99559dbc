// Publishes a store's latest run, and prints what that cost. run.js calls it.
import { publishReports } from "../../dist/publish/publish.js";
import { reading } from "../../dist/store/reading.js";

const [data, out] = process.argv.slice(2);
await reading(data, (store) => publishReports(store, "latest", out));

const { userCPUTime, systemCPUTime, maxRSS } = process.resourceUsage();
const cost = {
  seconds: process.uptime().toFixed(1),
  cpuSeconds: ((userCPUTime + systemCPUTime) / 1e6).toFixed(1),
  megabytes: Math.round(maxRSS / 1024),
};
console.log(JSON.stringify(cost));
