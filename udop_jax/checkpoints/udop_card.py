"""The README of an exported UDOP."""

from udop_jax.checkpoints.model import Manifest
from udop_jax.objectives.answering import Answering
from udop_jax.objectives.extraction import Extraction
from udop_jax.objectives.tagging import Tagging

_CARD = """\
---
library_name: transformers
tags: [udop, udop-jax]
---

# UDOP model

Exported from udop-jax: {architecture.encoder_layers} encoder and {architecture.decoder_layers} \
decoder layers of width {architecture.width}, trained {images}.

## Use in PyTorch

Run this in the model's folder. Give it your own page, with words in reading order.

```python
import torch
from PIL import Image
from transformers import AutoProcessor, UdopForConditionalGeneration

processor = AutoProcessor.from_pretrained(".")
model = UdopForConditionalGeneration.from_pretrained(".").eval()

image = Image.new("RGB", (480, 640), "white")
words = ["Total", "42.00"]
pixel_boxes = [[210, 400, 245, 416], [340, 400, 378, 416]]

boxes = [[value / side for value, side in zip(box, image.size * 2)] for box in pixel_boxes]
inputs = processor(image, {prompt!r}, text_pair=words, boxes=boxes, return_tensors="pt")
inputs["bbox"] = inputs["bbox"].float().clamp(max=1)  # The processor puts EOS at 1000.
{drop_image}with torch.no_grad():
    tokens = model.generate(**inputs, max_new_tokens={lengths.targets})
print(processor.tokenizer.decode(tokens[0, 1:]))
```

- **Boxes go from 0 to 1.** transformers' documentation uses 0 to 1000, but its model never
  rescales them: on that scale the layout is lost, without an error.
- **Send one page at a time.** In transformers, padding shifts the patches' positions and so
  changes the result.
- The model saw at most {lengths.inputs} input tokens at once. Cut longer pages into windows.

{fields}## Prompts

{tasks}
"""

_FIELDS = """\
## Fields and questions

udop-jax cuts a document into windows, and turns the model's tokens into values with their places.
That part of it imports neither JAX nor TensorFlow, and gives what `udop predict` does.

```python
import torch
from transformers import UdopForConditionalGeneration

import udop_jax as udop

model = UdopForConditionalGeneration.from_pretrained(".").eval()


def generate(inputs, max_tokens):
    tensors = {{name: torch.tensor(array, device=model.device) for name, array in inputs.items()}}
    result = model.generate(
        **tensors, max_new_tokens=max_tokens, output_scores=True, return_dict_in_generate=True
    )
    scores = model.compute_transition_scores(result.sequences, result.scores, normalize_logits=True)
    return result.sequences[0, 1:].tolist(), scores[0].tolist()


print(udop.Exported(".", generate).{call})
```

"""
_CALLS = {
    Extraction.kind: 'extract(udop.read("invoice.pdf"))',
    Answering.kind: 'ask(udop.read("invoice.pdf"), "When is it due?")',
}


def model_card(manifest: Manifest) -> str:
    tasks = []
    known = manifest.with_vision_decoder(None).tasks.values()  # transformers cannot draw.
    for task in known:
        tasks.append(f"- `{task.prompt}`")
        if task.kind == Tagging.kind:
            tags = (f"`{tag}` = `<other_{n}>`" for n, tag in enumerate(Tagging(task.labels).tags))
            tasks.append(f"  The answer is each word, followed by its tag: {', '.join(tags)}.")
    calls = [_CALLS[task.kind] for task in known if task.kind in _CALLS]
    return _CARD.format(
        fields=_FIELDS.format(call=calls[0]) if calls else "",
        architecture=manifest.architecture,
        lengths=manifest.lengths,
        images=f"on {manifest.image_size}-pixel images"
        if manifest.image_size
        else "without images",
        drop_image="" if manifest.image_size else 'del inputs["pixel_values"]\n',
        prompt=next((task.prompt for task in known), "Question answering."),
        tasks="\n".join(tasks) or "None are recorded.",
    )
