"""The README of an exported model."""

from udop_jax.checkpoints.model import Manifest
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

## Prompts

{tasks}
"""


def model_card(manifest: Manifest) -> str:
    tasks = []
    known = manifest.with_vision_decoder(None).tasks.values()  # transformers cannot draw.
    for task in known:
        tasks.append(f"- `{task.prompt}`")
        if task.kind == Tagging.kind:
            tags = (f"`{tag}` = `<other_{n}>`" for n, tag in enumerate(Tagging(task.labels).tags))
            tasks.append(f"  The answer is each word, followed by its tag: {', '.join(tags)}.")
    return _CARD.format(
        architecture=manifest.architecture,
        lengths=manifest.lengths,
        images=f"on {manifest.image_size}-pixel images"
        if manifest.image_size
        else "without images",
        drop_image="" if manifest.image_size else 'del inputs["pixel_values"]\n',
        prompt=next((task.prompt for task in known), "Question answering."),
        tasks="\n".join(tasks) or "None are recorded.",
    )
