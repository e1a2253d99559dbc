/** Masks fill with -1e4 and beyond. */
const SMALLEST_FILL_OCTAVE = 13;
/** A fill is one value, give or take what was added to it. */
const WIDEST_FILL_OCTAVES = 2;
const NARROWEST_GAP_OCTAVES = 4;

/**
 * The magnitude from which a reference's values are mask fills: large, alike, and set apart from
 * everything smaller. Infinite where there are none, as in an output that is simply large.
 */
export function fillThreshold(octaves: ArrayLike<number>, bias: number): number {
  const used: number[] = [];
  for (let index = octaves.length - 1; index >= 0; index--) {
    if (octaves[index]) used.push(index - bias);
  }
  let threshold = Number.POSITIVE_INFINITY;
  let top = used[0] ?? 0;
  for (const [position, octave] of used.entries()) {
    const next = used[position + 1];
    if (next === undefined || octave < SMALLEST_FILL_OCTAVE) break;
    if (top - octave >= WIDEST_FILL_OCTAVES) break;
    if (octave - next > NARROWEST_GAP_OCTAVES) {
      threshold = 2 ** octave;
      top = next;
    }
  }
  return threshold;
}
