"""RT-DETR-R18 by transformers and RT-DETR-L by Ultralytics. Run it with the peers' Python.

Their training steps get ready batches, so unlike ours they pay for no loader. "tuned" is bf16
and channels-last, which neither offers on a CPU by itself.
"""

import pickle
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from timing import DETR_SIZE, listed, serve, time_each

sys.path.append(str(Path(__file__).parents[1] / "peers"))


def transformers_r18() -> Any:
    from transformers import RTDetrConfig, RTDetrForObjectDetection, RTDetrResNetConfig

    stages: Any = dict(depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], out_indices=[2, 3, 4])
    config = RTDetrConfig(
        backbone_config=RTDetrResNetConfig(layer_type="basic", **stages),
        encoder_in_channels=[128, 256, 512],
        hidden_expansion=0.5,
        decoder_layers=3,
        id2label={0: "ship"},
        freeze_backbone_batch_norms=False,
    )
    return RTDetrForObjectDetection(config)


def ultralytics_l(folder: Path) -> Any:
    from yolo_obb import import_yolo

    wrapper = import_yolo(folder).RTDETR("rtdetr-l.yaml")
    wrapper.model = type(wrapper.model)("rtdetr-l.yaml", nc=1, verbose=False)
    wrapper.model.nc = 1
    return wrapper


def _transformers_loss(model: Any, images: torch.Tensor, boxes: list[torch.Tensor]) -> torch.Tensor:
    labels = [dict(boxes=held, class_labels=torch.zeros(len(held)).long()) for held in boxes]
    return model(pixel_values=images, labels=labels).loss


def _ultralytics_loss(model: Any, images: torch.Tensor, boxes: list[torch.Tensor]) -> torch.Tensor:
    owners = torch.repeat_interleave(torch.tensor(list(map(len, boxes))))
    return model(dict(img=images, batch_idx=owners, cls=0 * owners, bboxes=torch.cat(boxes)))[0]


def train(folder: Path, model: str, variant: str, count: int) -> list[float]:
    loss_of: Callable = _transformers_loss if model == "r18" else _ultralytics_loss
    net, ema = transformers_r18() if model == "r18" else ultralytics_l(folder).model, None
    if model != "r18":  # transformers' trainer keeps no average
        from ultralytics.utils.torch_utils import ModelEMA

        ema = ModelEMA(net)
    layout = torch.channels_last if variant == "tuned" else torch.contiguous_format
    net.to(memory_format=layout).train()
    optimizer = torch.optim.AdamW(net.parameters(), 1e-7, fused=model == "r18" or None)

    def step(batch: tuple[torch.Tensor, list[torch.Tensor]]) -> None:
        with torch.autocast("cpu", enabled=variant == "tuned"):
            loss = loss_of(net, (batch[0] / 255).contiguous(memory_format=layout), batch[1])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), 0.1)
        optimizer.step()
        optimizer.zero_grad()
        if ema:
            ema.update(net)

    return time_each(step, pickle.loads((folder / "detr_batches.pkl").read_bytes())[:count])


@torch.inference_mode()
def _transformers_predict(model: Any, processor: Any, path: Path) -> Any:
    image = Image.open(path).convert("RGB")
    outputs = model(**processor(images=image, return_tensors="pt"))
    return processor.post_process_object_detection(outputs, 0.5, [image.size[::-1]])


def predict(folder: Path, model: str, variant: str, count: int) -> list[float]:
    if model == "hgnetv2":  # which folds its norms and goes channels-last by itself
        work = partial(ultralytics_l(folder), imgsz=DETR_SIZE, verbose=False)
    else:
        from transformers import RTDetrImageProcessor

        layout = torch.channels_last if variant == "tuned" else torch.contiguous_format
        net = transformers_r18().to(memory_format=layout).eval()
        work = partial(_transformers_predict, net, RTDetrImageProcessor())
    with torch.autocast("cpu", enabled=variant == "tuned"):
        return time_each(work, listed(folder / "photos", count))


if __name__ == "__main__":
    serve(dict(train=train, predict=predict))
