import json
from dataclasses import MISSING, asdict, fields, is_dataclass, replace
from pathlib import Path

import msgspec
import pytest
import torch

import crrn_cli
from crrn_cli.artifacts.card import read_card
from crrn_cli.artifacts.locate import BUILTIN
from crrn_cli.artifacts.weights import build_network, load_model, transfer
from crrn_cli.sizing import Sizing
from crrn_cli.training.facts import Facts
from crrn_cli.training.optimiser import group_of
from crrn_cli.training.plan import Plan, describe, make_plan
from crrn_cli.training.presets import PRESETS, Options
from crrn_cli.utils.devices import Hardware
from tests.model.test_network import NETWORKS, card_of

FACTS = Facts(
    classes=8,
    sizing=Sizing(256, 256),
    images=40,
    views=40,
    validation_images=0,
    is_benchmark=False,
    holdout=0,
    survival={8: 0.9, 4: 0.98},
    is_upright=True,
    is_sided=False,
    familiarity=0.7,
)
UNFAMILIAR = replace(FACTS, familiarity=0.1)
CPU, GPU = Hardware("cpu", False, 2, 1), Hardware("cuda", True, 8, 1)
START = read_card(BUILTIN)


def plan_of(preset="fast", start=None, hardware=CPU, facts=FACTS, **options):
    return make_plan(PRESETS[preset], Options(preset, **options), facts, start, hardware)


def changes(before, after):
    return {field.name for field in fields(before) if getattr(before, field.name) != getattr(after, field.name)}


@pytest.mark.parametrize("preset", PRESETS)
def test_a_plan_is_complete_and_survives_json(preset):
    plan = plan_of(preset)
    assert "null" not in json.dumps(asdict(plan))
    assert msgspec.json.decode(json.dumps(asdict(plan)), type=Plan) == plan
    parts = [
        plan,
        *(each for each in vars(plan).values() if is_dataclass(each) and each not in (plan.network, plan.sizing)),
    ]
    assert all(field.default is MISSING for part in parts for field in fields(part))


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_a_copy_of_a_preset_trains_the_same_weights(dataset, monkeypatch, preset):
    monkeypatch.setitem(PRESETS, "copy", PRESETS[preset])
    runs = [crrn_cli.train(dataset, preset=name, steps=1, batch_size=2) for name in (preset, "copy")]
    original, copy = (json.loads(Path(run, "plan.json").read_text()) for run in runs)
    assert copy == original | {"preset": "copy", "crrn": crrn_cli.__version__, "torch": torch.__version__}
    assert len({read_card(run / "model.safetensors").digest for run in runs}) == 1


def test_one_option_does_one_thing():
    plain = plan_of(start=START, hardware=GPU)
    assert changes(plain, plan_of(start=START, hardware=GPU, float32=True)) == {"bfloat16"}
    assert changes(plain, plan_of(start=START, hardware=GPU, width=1.01)) == set()
    assert plan_of(start=START, hardware=GPU, class_balance=0) == replace(
        plain, loss=replace(plain.loss, class_balance=0, area_balance=0)
    )


@pytest.mark.parametrize(
    ("options", "copied", "fresh"),
    [
        ({"start": START}, 0.0009, 0.015),
        ({"start": START, "learning_rate": 0.004}, 0.004, 0.015),
        ({"start": START, "facts": UNFAMILIAR}, 0.0075, 0.015),
        ({}, 0.015, 0.015),
        ({"start": START, "width": 2}, 0.015, 0.015),
        ({"preset": "accurate"}, 0.0075, 0.0075),
        ({"preset": "accurate", "start": START}, 0.0075, 0.015),
        ({"preset": "accurate", "start": card_of(NETWORKS["accurate"])}, 0.0009, 0.015),
    ],
)
def test_few_images_change_a_starting_model_gently(options, copied, fresh):
    rates = plan_of(**options).optimiser.rates
    assert (rates["copied"], rates["fresh"]) == pytest.approx((copied, fresh))


@pytest.mark.parametrize("options", [{"sweeps": 1}, {"width": 1.4}, {"width": 0.5}, {"preset": "accurate"}])
def test_the_plan_knows_what_a_start_fills_and_the_rest_gets_the_full_rate(options):
    plan = plan_of(start=START, **options)
    card = card_of(plan.network)
    network, source = build_network(card), load_model(BUILTIN)[0]
    transfer(source, START, network, card)
    old = dict(source.named_parameters())
    new = {name: p for name, p in network.named_parameters() if group_of(name, plan.optimiser) in ("copied", "fresh")}
    assert set(plan.optimiser.copied) == {name for name, p in new.items() if name in old and torch.equal(p, old[name])}
    filled = sum(int(torch.isin(p, old[name]).sum()) for name, p in new.items() if name in old)
    assert plan.copied_share == pytest.approx(filled / sum(p.numel() for p in new.values()), abs=0.02)
    assert f"{plan.copied_share:.0%} of the weights" in "".join(describe(plan, Options()))
    assert plan.optimiser.rates["fresh"] >= plan_of(options.get("preset", "fast")).optimiser.rates["fresh"]


@pytest.mark.parametrize(
    ("classes", "survival", "stride"),
    [(2, (0.6, 0.8), 1), (2, (0.99, 1), 4), (11, (0.84, 0.92), 4), (20, (0.8, 0.9), 4), (33, (0.84, 0.94), 8)],
)
def test_the_stride_follows_from_what_the_labels_would_lose(classes, survival, stride):
    facts = replace(FACTS, classes=classes, survival=dict(zip((8, 4), survival, strict=True)))
    assert plan_of(facts=facts).network.stride == stride


@pytest.mark.parametrize(
    ("upright", "sided", "flip", "turns"),
    [(True, False, True, False), (False, False, True, True), (False, True, False, False)],
)
def test_crops_keep_the_datas_symmetries(upright, sided, flip, turns):
    augmentation = plan_of(facts=replace(FACTS, is_upright=upright, is_sided=sided)).augmentation
    assert (augmentation.flip, augmentation.turns) == (flip, turns)


def test_a_short_budget_gets_small_batches_and_a_cheaper_backbone():
    assert [plan_of(start=START, seconds=seconds).batch_size for seconds in (60, 3600)] == [8, 16]
    assert plan_of(seconds=60).batch_size == 16
    many = replace(FACTS, images=1000, views=1000)
    for start in (None, START):
        plans = [plan_of("accurate", start, facts=many, seconds=each) for each in (60, 600)]
        assert [plan.network.backbone_cells for plan in plans] == [1, 2]


@pytest.mark.parametrize(
    ("start", "survival", "familiarity", "starts_small"),
    [(None, 0.9, 0, True), (START, 0.99, 0.1, True), (START, 0.9, 0.1, False), (START, 0.99, 0.7, False)],
)
def test_a_start_sees_small_pictures_only_of_large_unfamiliar_shapes(start, survival, familiarity, starts_small):
    plan = plan_of(start=start, facts=replace(FACTS, survival={8: survival, 4: 0.99}, familiarity=familiarity))
    assert (plan.augmentation.resolutions[0][1] < 1) == starts_small
    assert ("shrunk at first" in "".join(describe(plan, Options()))) == starts_small


def test_on_unfamiliar_data_a_short_time_gets_a_narrower_builtin():
    options = {"init": "builtin", "seconds": 180}
    narrow, whole = (plan_of(start=START, facts=UNFAMILIAR, width=each, **options) for each in (None, 1))
    assert narrow.network == whole.network.widened(0.5)
    assert narrow.copied_share == 1
    assert (narrow.loss, narrow.augmentation) == (whole.loss, whole.augmentation)
    assert "narrowed" in "".join(describe(narrow, Options(**options)))
    assert "narrowed" not in "".join(describe(whole, Options(width=1, **options)))


@pytest.mark.parametrize(
    "change",
    [
        {"facts": FACTS},
        {"facts": replace(UNFAMILIAR, survival={8: 0.6, 4: 0.8})},
        {"hardware": GPU},
        {"seconds": 900},
        {"seconds": None},
        {"preset": "accurate"},
        {"init": "runs/mine"},
    ],
)
def test_otherwise_a_start_keeps_its_width(change):
    options = {"start": START, "facts": UNFAMILIAR, "init": "builtin", "seconds": 180} | change
    plan = plan_of(**options)
    assert plan.network.widths == START.architecture.widths
    assert "narrowed" not in "".join(describe(plan, Options(init=options["init"])))


def test_a_start_gets_milder_class_weights_unless_the_user_chooses():
    assert 0 < plan_of(start=START).loss.class_balance < plan_of().loss.class_balance
    chosen = plan_of(start=START, class_balance=0.8).loss
    assert chosen == plan_of(class_balance=0.8).loss
    assert (chosen.class_balance, chosen.area_balance) == pytest.approx((0.8 / 3, 0.72))


def test_accurate_adds_its_backbone_to_a_whole_start():
    network = plan_of("accurate", START).network
    assert network == replace(plan_of(start=START).network, backbone=PRESETS["accurate"].network.backbone)


def test_a_start_with_a_backbone_is_fine_tuned_on_a_gpu():
    assert plan_of(start=card_of(NETWORKS["accurate"]), hardware=GPU).finetune


def test_a_start_brings_its_preset(crrn, dataset):
    crrn("train", dataset, "--preset", "paper", "--steps", 1, "--out", "a")
    assert "Network: paper" in crrn("train", dataset, "--init", "a", "--steps", 1).err
    assert "nothing in it fits" in crrn("train", dataset, "--init", "a", "--preset", "fast", status=1).err


@pytest.mark.parametrize(("seconds", "expected"), [(None, False), (600, False), (3600, True)])
def test_on_a_cpu_only_ample_time_goes_into_finetuning(seconds, expected):
    assert plan_of("accurate", seconds=seconds).finetune == expected


def test_large_unfamiliar_shapes_are_fine_tuned_on_sooner():
    facts = replace(FACTS, images=800, views=800, survival={8: 0.99, 4: 1}, familiarity=0.1)
    default, frozen = (plan_of("accurate", START, facts=facts, finetune=each) for each in (None, False))
    assert default.finetune
    assert default.budget * default.batch_size < frozen.budget * frozen.batch_size / 4
    budgets = ({"seconds": 600}, {"seconds": 120}, {"steps": 100})
    assert [plan_of("accurate", START, facts=facts, **each).finetune for each in budgets] == [True, False, False]
    assert not plan_of("accurate", START, facts=replace(facts, sizing=Sizing(512, 512))).finetune


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, "none"), ({"unlabelled": "photos"}, "cached"), ({"live_teacher": True}, "live"), ({"hardware": GPU}, "live")],
)
def test_a_teacher_is_used_where_it_helps(options, expected):
    plan = plan_of(teacher="model", **options)
    assert plan.teacher == expected
    assert ("not used" in describe(plan, Options(teacher="model"))[-1]) == (expected == "none")
