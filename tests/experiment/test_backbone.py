"""Fine-tuning a network on pictures from the command line, on a tiny one with random weights."""

import json

import numpy as np
import pandas
import pytest
import torch

from mlcll import FoldModel, MlcllError
from mlcll.datasets.catalogue import load_dataset
from mlcll.metrics import AveragePrecision
from mlcll.models.backbone import Backbone
from mlcll.store import Store

pytest.importorskip("transformers", reason="needs the images extra")
COLOURS = ["blue", "green", "red"]
TRUTH = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 1, 1]] * 16, dtype=bool)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Pictures whose labels are their colours, in VOC's layout, with a table, a COCO file and a network beside them."""
    from PIL import Image
    from transformers import ConvNextImageProcessor, ResNetConfig, ResNetModel

    folder = tmp_path_factory.mktemp("pictures")
    rng = np.random.default_rng(0)
    for name in ("JPEGImages", "Annotations", "ImageSets/Main", "coco"):
        (folder / name).mkdir(parents=True)
    sets = [[colour for colour, has in zip(COLOURS, labels, strict=True) if has] for labels in TRUTH]
    for row, names in enumerate(sets):
        pixels = 180 * TRUTH[row, ::-1] + rng.integers(60, size=(20, 24, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"JPEGImages/{row:02}.jpg")
        objects = "".join(f"<object><name>{name}</name><part><name>hand</name></part></object>" for name in names)
        hard = "<object><name>violet</name><difficult>1</difficult></object>"
        (folder / f"Annotations/{row:02}.xml").write_text(f"<annotation>{objects}{hard}</annotation>")
    for name, rows in {"train": range(60), "val": range(60, 80)}.items():
        (folder / f"ImageSets/Main/{name}.txt").write_text("".join(f"{row:02}\n" for row in rows))
    paths = [f"JPEGImages/{row:02}.jpg" for row in range(80)]
    pandas.DataFrame({"id": range(80), "picture": paths, "labels": map(";".join, sets)}).to_csv(
        folder / "t.csv", index=False
    )
    document = {
        "images": [{"id": 900 - row, "file_name": f"{row:02}.jpg"} for row in range(80)],
        "annotations": [{"image_id": 900 - int(row), "category_id": 5 * int(j)} for row, j in np.argwhere(TRUTH)] * 2,
        "categories": [{"id": 5 * j, "name": COLOURS[j]} for j in (2, 0, 1)],
    }
    (folder / "coco/instances_JPEGImages.json").write_text(json.dumps(document))
    torch.manual_seed(0)
    ResNetModel(ResNetConfig(embedding_size=16, hidden_sizes=[16], depths=[1], layer_type="basic")).save_pretrained(
        folder / "net"
    )
    ConvNextImageProcessor().save_pretrained(folder / "net")
    return folder


def loaded(path, split="folds", **options):
    return load_dataset({"name": "colours", "path": path, **options}, split=split)


def test_a_table_coco_and_voc_read_alike(home):
    lists = [home / f"ImageSets/Main/{name}.txt" for name in ("train", "val")]
    tables = [
        loaded(home / "t.csv", image="picture"),
        loaded(home / "coco/instances_JPEGImages.json"),
        loaded(home),
        loaded(lists, "given"),
    ]
    for table in tables:
        assert (table.label_names, table.labels.tolist()) == (tuple(COLOURS), TRUTH.tolist())
        assert table.features.digests.tolist() == tables[0].features.digests.tolist()
    assert tables[-1].is_test.sum() == 20


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("t.csv", "picture,labels\nnothing.jpg,a\n", "line 2: there is no picture"),
        ("c.json", '{"images": [\n{', "line 2: is not JSON"),
        ("c.json", '{"images": []}', "lacks or misuses 'categories'"),
        (
            "c.json",
            '{"images": [{"id": 1, "file_name": "a.jpg"}], "categories": [], "annotations": []}',
            "dataset.image",
        ),
        ("Annotations/a.xml", "<annotation>\n<object>", "a.xml, line 2: is not XML"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, text, cause):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text(text)
    with pytest.raises(MlcllError, match=cause):
        loaded(tmp_path if name.endswith("xml") else path, **{"image": "picture"} if name == "t.csv" else {})


@pytest.mark.parametrize("loss", ["loss=gdf", "loss=role annotation=single_positive"])
def test_a_backbone_is_fine_tuned_with_any_loss_and_its_weights_are_kept(cli, home, tmp_path, loss):
    data = "dataset=file", f"dataset.path={home / 't.csv'}", "dataset.image=picture", "folds=4", "max_folds=1"
    model = (
        "model=backbone",
        f"model.name={home / 'net'}",
        "model.size=32",
        "model.frozen_lr=0.05",
        "model.frozen_epochs=10",
    )
    status, _, errors = cli("train", *data, *model, *loss.split(), "epochs=2", f"output_dir={tmp_path}")
    assert status == 0, errors
    precisions = {record.method: record.folds[0]["average_precision"] for record in Store(tmp_path).records()}
    floor = precisions.pop("floor")
    (fine_tuned,) = precisions.values()
    assert fine_tuned > max(0.9, floor)
    kept = FoldModel.load(next(tmp_path.glob("weights/*/fold0.npz")))
    scores = kept.scores([home / f"JPEGImages/{row:02}.jpg" for row in kept.test_rows])
    assert float(AveragePrecision()(torch.tensor(scores), torch.tensor(TRUTH[kept.test_rows]))) == pytest.approx(
        fine_tuned
    )
    first = Backbone(str(home / "net"), 3, 32).body.state_dict()
    last = kept.scorer.__dict__["network"].body.state_dict()
    changed = {key.rpartition(".")[2] for key in first if not torch.equal(first[key], last[key])}
    assert changed == {"weight", "bias"}  # and no statistic of batch normalisation


def test_only_training_pictures_are_augmented(home):
    net = Backbone(str(home / "net"), 3, 32)
    pixels = torch.randint(256, (4, 3, 32, 32), dtype=torch.uint8)
    assert not torch.equal(net(pixels), net(pixels))
    assert torch.equal(net.eval()(pixels), net(pixels))
