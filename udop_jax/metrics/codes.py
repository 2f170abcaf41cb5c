"""How much of an image tokenizer's codebook is in use."""

from collections.abc import Sequence

import numpy as np


def codebook_use(
    targets: Sequence[object], predictions: Sequence[Sequence[int]]
) -> dict[str, float]:
    """`perplexity` is the number of codes that would be as varied if all were equally common."""
    _, counts = np.unique(np.concatenate(predictions), return_counts=True)
    shares = counts / counts.sum()
    return {
        "codes_used": len(counts),
        "perplexity": float(np.exp(-shares @ np.log(shares))),
        "commonest_code": float(shares.max()),
    }
