"""Makes any config cheaper in the same way, whatever its model and pipeline."""

from mmengine.config import Config

from rsdet_plugins.engine.config import LOADERS, dataset_configs, nested_dicts


def set_epochs(cfg: Config, epochs: int) -> None:
    """The schedule keeps its shape."""
    share = epochs / cfg.train_cfg.max_epochs
    cfg.train_cfg.max_epochs = epochs
    for node in nested_dicts([cfg.get("param_scheduler"), cfg.train_dataloader]):
        for key in node.keys() & {"begin", "end", "T_max", "epoch"}:
            node[key] = round(node[key] * share)
        if "end" in node:  # a warm-up needs two steps
            node["end"] = max(node["end"], node.get("begin", 0) + 2 - node.get("by_epoch", True))
        if "milestones" in node:
            node["milestones"] = [max(1, round(epoch * share)) for epoch in node["milestones"]]


def set_image_size(cfg: Config, side: int) -> None:
    """Scale every size in the pipelines, so that a test image's longer side is about `side`."""
    resizes = [node["scale"] for node in nested_dicts(cfg.test_dataloader) if "scale" in node]
    share = side / max(resizes[0])
    pipelines = [data["pipeline"] for name in LOADERS for data in dataset_configs(cfg.get(name))]
    # Loaders may share one pipeline, which must shrink only once.
    for node in {id(node): node for node in nested_dicts(pipelines)}.values():
        for key in node.keys() & {"scale", "size"}:
            node[key] = tuple(max(32, round(length * share / 32) * 32) for length in node[key])


def set_image_count(cfg: Config, count: int) -> None:
    for name in LOADERS:
        for dataset in dataset_configs(cfg.get(name)):
            dataset["max_images"] = count
