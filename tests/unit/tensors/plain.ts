// The statistics, one element at a time, as the addon's oracle.

interface View {
  rowWidth: number;
  rowMask?: Uint8Array;
}

export function keptIndexes(length: number, { rowWidth, rowMask }: View) {
  return [...Array(length).keys()].filter((i) => rowMask?.[Math.floor(i / rowWidth)] !== 0);
}

const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);
const largest = (values: number[]) => Math.max(0, ...values.map(Math.abs));

export function plainComparison(
  reference: number[],
  candidate: number[],
  view: View & { fillThreshold: number },
) {
  const points = keptIndexes(reference.length, view).map((i) => ({
    row: Math.floor(i / view.rowWidth),
    column: i % view.rowWidth,
    r: reference[i],
    c: candidate[i],
    e: candidate[i] - reference[i],
  }));
  const finite = points.filter(({ r, c }) => Number.isFinite(r) && Number.isFinite(c));
  const fill = finite.filter(({ r }) => Math.abs(r) >= view.fillThreshold);
  const rows = Array.from({ length: reference.length / view.rowWidth }, (): typeof points => []);
  const columns = Array.from({ length: view.rowWidth }, (): typeof points => []);
  for (const point of finite.filter(({ r }) => Math.abs(r) < view.fillThreshold)) {
    rows[point.row].push(point);
    columns[point.column].push(point);
  }
  const squares = (groups: typeof rows) => ({
    count: groups.map((group) => group.length),
    referenceSquares: groups.map((group) => sum(group.map(({ r }) => r * r))),
    errorSquares: groups.map((group) => sum(group.map(({ e }) => e * e))),
  });
  return {
    nonFinite: points.filter(({ r, c, e }) => !Number.isFinite(e) && r !== c).length,
    fill: { count: fill.length, maxRelativeError: largest(fill.map(({ r, e }) => e / r)) },
    columns: squares(columns),
    rows: {
      ...squares(rows),
      referenceSum: rows.map((row) => sum(row.map(({ r }) => r))),
      errorSum: rows.map((row) => sum(row.map(({ e }) => e))),
      crossSum: rows.map((row) => sum(row.map(({ r, e }) => r * e))),
      maxError: rows.map((row) => largest(row.map(({ e }) => e))),
      maxReference: rows.map((row) => largest(row.map(({ r }) => r))),
    },
  };
}

export function plainProfile(values: number[], view: View) {
  const kept = keptIndexes(values.length, view).map((i) => Math.abs(values[i]));
  const octaves = new Float64Array(2047);
  for (const value of kept.filter((x) => x > 0 && x < Infinity)) {
    const guess = Math.round(Math.log2(value));
    octaves[Math.max(0, (2 ** guess > value ? guess - 1 : guess) + 1023)]++;
  }
  return {
    nan: kept.filter(Number.isNaN).length,
    infinite: kept.filter((x) => x === Infinity).length,
    zeros: kept.filter((x) => x === 0).length,
    octaves,
  };
}
