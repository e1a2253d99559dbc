function moments(actual, expected) {
  const mean = (values) => values.reduce((a, b) => a + b, 0) / values.length;
  const [actualMean, expectedMean] = [mean(actual), mean(expected)];
  return {
    squaredError: mean(actual.map((a, i) => (a - expected[i]) ** 2)),
    actualVariance: mean(actual.map((a) => (a - actualMean) ** 2)),
    expectedVariance: mean(expected.map((e) => (e - expectedMean) ** 2)),
    covariance: mean(actual.map((a, i) => (a - actualMean) * (expected[i] - expectedMean))),
  };
}

/** Each says whether an output passes. */
export const PUBLISHED_RULES = {
  "TorchTPU (MSE / variance <= 0.1, or MSE < 0.05)"(actual, expected) {
    const { squaredError, expectedVariance } = moments(actual, expected);
    return squaredError / expectedVariance <= 0.1 || squaredError < 0.05;
  },
  "tt-xla (correlation >= 0.99)"(actual, expected) {
    const { covariance, actualVariance, expectedVariance } = moments(actual, expected);
    return covariance / Math.sqrt(actualVariance * expectedVariance) >= 0.99;
  },
  "SHARK (allclose at 1e-3)"(actual, expected) {
    return actual.every((a, i) => Math.abs(a - expected[i]) <= 1e-3 + 1e-3 * Math.abs(expected[i]));
  },
};
