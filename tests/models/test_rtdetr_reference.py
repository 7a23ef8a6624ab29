"""RT-DETR-R18 against Hugging Face's, which shares no code with it."""

import pytest
import torch
from support import build_model, shake, training_batch
from torch import nn
from transformers import RTDetrConfig, RTDetrForObjectDetection, RTDetrResNetConfig

CLASSES, QUERIES = 3, 30


def copy(ours, theirs):
    """Between parts whose layers are defined in the same order."""
    sources, targets = (
        [tensor for part in parts for tensor in part.state_dict().values()]
        for parts in (ours, theirs)
    )
    for source, target in zip(sources, targets, strict=True):
        target.copy_(source)


def copy_attention(ours, theirs):
    for half, layer in enumerate((theirs.q_proj, theirs.k_proj)):
        layer.weight.data, layer.bias.data = (t.data.chunk(2)[half] for t in ours.qk.parameters())
    copy([ours.v, ours.out], [theirs.v_proj, theirs.o_proj])


@pytest.fixture(scope="module")
def twins():
    head = dict(num_classes=CLASSES, num_queries=QUERIES, denoising_queries=0)
    options = {f"model.bbox_head.{key}": value for key, value in head.items()}
    ours = shake(build_model("rtdetr-r18_500e_hrsc", {"model.neck.identity": False, **options}))
    for module in ours.modules():  # real statistics, or all tokens would score alike
        module.momentum = 1
    ours.bbox_head(ours.extract_feat(torch.rand(2, 3, 160, 160)))
    backbone = RTDetrResNetConfig(
        depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic", out_indices=[2, 3, 4]
    )
    config = RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[128, 256, 512],
        hidden_expansion=0.5,
        decoder_layers=3,
        num_labels=CLASSES,
        num_queries=QUERIES,
        num_denoising=0,
        freeze_backbone_batch_norms=False,
    )
    theirs = RTDetrForObjectDetection(config)
    for module in theirs.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.eps = 1e-3
    net, neck, head = theirs.model, ours.neck, ours.bbox_head
    resnet = net.backbone.model
    copy([ours.backbone.stem], [resnet.embedder])
    for stage, their_stage in zip(ours.backbone.stages, resnet.encoder.stages, strict=True):
        for block, their in zip(stage, their_stage.layers, strict=True):
            copy([block.shortcut, block.convs], [their.shortcut, their.layer])
    copy([neck.projections], [net.encoder_input_proj])
    aifi = net.encoder.aifi[0].layers[0]
    copy_attention(neck.encoder.attention, aifi.self_attn)
    copy(
        [neck.encoder.ffn, neck.encoder.attention_norm, neck.encoder.ffn_norm],
        [aifi.mlp, aifi.self_attn_layer_norm, aifi.final_layer_norm],
    )
    encoder = net.encoder
    copy(
        [neck.laterals, neck.top_down, neck.downsamples, neck.bottom_up],
        [encoder.lateral_convs, encoder.fpn_blocks, encoder.downsample_convs, encoder.pan_blocks],
    )
    copy(
        [head.projections, head.selector, head.positions],
        [
            net.decoder_input_proj,
            net.enc_output,
            net.enc_score_head,
            net.enc_bbox_head,
            net.decoder.query_pos_head,
        ],
    )
    for index, (layer, their) in enumerate(zip(head.layers, net.decoder.layers, strict=True)):
        copy_attention(layer.self_attention, their.self_attn)
        norms = their.self_attn_layer_norm, their.encoder_attn_layer_norm, their.final_layer_norm
        predictors = net.decoder.class_embed[index], net.decoder.bbox_embed[index]
        copy(
            [layer.cross_attention, layer.ffn, layer.norms, layer.scores, layer.deltas],
            [their.encoder_attn, their.mlp, *norms, *predictors],
        )
    return ours, theirs


@pytest.mark.parametrize("size", [(160, 160), (128, 224)])
@torch.no_grad()
def test_same_weights_give_the_same_outputs(twins, size):
    ours, theirs = (model.eval() for model in twins)
    images = torch.rand(2, 3, *size)
    outputs, expected = ours.bbox_head(ours.extract_feat(images)), theirs(images)
    torch.testing.assert_close(outputs.proposals, expected.enc_topk_bboxes, atol=1e-4, rtol=0)
    torch.testing.assert_close(outputs.boxes[-1], expected.pred_boxes, atol=1e-4, rtol=0)
    torch.testing.assert_close(outputs.logits[-1], expected.logits, atol=1e-3, rtol=0)
    assert expected.logits.std() > 0.1


def test_same_weights_give_the_same_losses(twins):
    ours, theirs = (model.train() for model in twins)
    boxes = [
        torch.tensor([[10, 20, 90, 60], [70, 80, 150, 120.0]]),
        torch.tensor([[5, 5, 40, 100.0]]),
    ]
    classes = [[2, 0], [1]]
    batch = ours.data_preprocessor(training_batch(boxes, (160, 128), classes), True)
    labels = [
        dict(
            class_labels=torch.tensor(names),
            boxes=torch.cat([b[:, :2] + b[:, 2:], 2 * (b[:, 2:] - b[:, :2])], 1)
            / torch.tensor([320, 256] * 2),
        )
        for b, names in zip(boxes, classes, strict=True)
    ]
    expected = theirs(batch["inputs"], labels=labels).loss_dict
    losses = ours(**batch, mode="loss")
    for name, their_name in dict(
        loss_cls="loss_vfl", loss_bbox="loss_bbox", loss_iou="loss_giou"
    ).items():
        terms = [value for key, value in expected.items() if key.startswith(their_name)]
        assert len(terms) == 4
        assert losses[name].item() == pytest.approx(sum(terms).item(), rel=1e-4)
