import numpy as np
import pytest
from PIL import Image, ImageOps

from convloom.errors import FileError, UsageError
from convloom.vision.photos import photo_size, read_photo

RGB = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
GREY = RGB[:, :, 0]


@pytest.mark.parametrize(
    "given",
    [
        np.asfortranarray(RGB),
        RGB.repeat(2, axis=1)[:, ::2],
        RGB[:, :, ::-1].copy()[:, :, ::-1],
        np.dstack([RGB, GREY]),
        RGB.astype(np.uint16) * 257,
        (RGB.astype(np.uint16) * 257).astype(">u2"),
        RGB.astype(np.float32),
        RGB.astype(np.int64),
        Image.fromarray(RGB),
    ],
)
def test_every_form_of_a_colour_photo_reads_alike(given):
    pixels = read_photo(given)
    assert pixels.dtype == np.uint8 and pixels.flags.c_contiguous
    np.testing.assert_array_equal(pixels, RGB)


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("grey.png", Image.fromarray(GREY), np.dstack([GREY] * 3)),
        ("grey-alpha.png", Image.fromarray(GREY).convert("LA"), np.dstack([GREY] * 3)),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257), np.dstack([GREY] * 3)),
        ("deep.tif", Image.fromarray(GREY.astype(np.uint16) * 257), np.dstack([GREY] * 3)),
        ("alpha.png", Image.fromarray(np.dstack([RGB, GREY])), RGB),
        ("palette.png", Image.fromarray(RGB).quantize(256), RGB),
        ("ink.tif", Image.fromarray(RGB).convert("CMYK"), RGB),
    ],
)
def test_every_mode_of_file_reads_as_rgb(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    np.testing.assert_array_equal(read_photo(tmp_path / name), expected)


def test_a_cmyk_jpeg_is_not_inverted(tmp_path):
    Image.new("RGB", (8, 8), (200, 30, 90)).convert("CMYK").save(tmp_path / "ink.jpg")
    np.testing.assert_allclose(read_photo(tmp_path / "ink.jpg")[4, 4], (200, 30, 90), atol=2)


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
def test_a_photo_is_turned_upright_by_its_exif(tmp_path, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(RGB, turns)).save(tmp_path / "phone.png", exif=exif)
    np.testing.assert_array_equal(read_photo(tmp_path / "phone.png"), RGB)
    np.testing.assert_array_equal(read_photo(Image.open(tmp_path / "phone.png")), RGB)
    assert photo_size(tmp_path / "phone.png") == (6, 9)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (RGB / 255, "scale them to 0-255"),
        (RGB - 128.0, "scale them to 0-255"),
        (np.full((4, 4, 3), np.nan), "scale them to 0-255"),
        (RGB.transpose(2, 0, 1), r"shape \(3, 6, 9\)"),
        (RGB[None], "call run"),
        (RGB[:0], "height x width x 3"),
        ([RGB], "not a list"),
    ],
)
def test_an_array_that_may_not_be_a_photo_is_refused(given, message):
    with pytest.raises(UsageError, match=message):
        read_photo(given)


def test_bad_files_are_named(tmp_path):
    Image.fromarray(RGB.repeat(20, 0).repeat(20, 1)).save(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:900])
    (tmp_path / "text.jpg").write_text("hello")
    for name, cause in (("cut", "truncated"), ("text", "not a photo"), ("gone", "No such file")):
        with pytest.raises(FileError, match=rf"{name}\.jpg.*{cause}"):
            read_photo(tmp_path / f"{name}.jpg")


@pytest.mark.parametrize("name", ["phone.png", "scan.tif"])
@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_is_turned_as_pillow_turns_it(tmp_path, name, orientation):
    image = Image.fromarray(RGB)
    image.getexif()[0x0112] = orientation
    image.save(tmp_path / name, exif=image.getexif())
    expected = np.asarray(ImageOps.exif_transpose(image))
    np.testing.assert_array_equal(read_photo(tmp_path / name), expected)
    assert photo_size(tmp_path / name) == expected.shape[:2]


def test_a_photo_of_many_strips_is_whole(tmp_path):
    large = np.tile(RGB, (250, 120, 1))
    Image.fromarray(large).save(tmp_path / "large.bmp")
    np.testing.assert_array_equal(read_photo(tmp_path / "large.bmp"), large)


def test_postscript_under_a_photos_name_is_not_run(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.jpg", "EPS")
    with pytest.raises(FileError, match=r"a\.jpg is not a photo"):
        read_photo(tmp_path / "a.jpg")
