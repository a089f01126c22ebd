import numpy as np

from convloom.datasets import neighbours


def outlines(count):
    """Random photos of two views each. The last 100 are near the first 100, in one view."""
    random = np.random.default_rng(0)
    views = random.standard_normal((count, 2, 48), np.float32)
    noise = 0.15 * random.standard_normal((100, 48), np.float32)
    views[-100:-50, 0], views[-50:, 1] = np.split(views[:100, 0] + noise, 2)
    return views / np.linalg.norm(views, axis=2, keepdims=True)


def test_a_small_sets_neighbours_are_the_best_of_all_earlier_photos():
    views = outlines(200)
    for at, found in enumerate(neighbours.find_neighbours(views, 3)):
        scores = [max(*views[at] @ other[0], *other @ views[at, 0]) for other in views[:at]]
        assert list(found) == np.argsort(scores)[::-1][:3].tolist()
        np.testing.assert_allclose([*found.values()], sorted(scores)[::-1][:3], atol=1e-6)


def test_a_large_sets_copies_are_found_with_a_bounded_number_of_pairs_a_photo(monkeypatch):
    pairs, correlations = [], neighbours._correlations

    def counting(views):
        pairs[-1] += len(views) ** 2
        return correlations(views)

    monkeypatch.setattr(neighbours, "_correlations", counting)
    monkeypatch.setattr(neighbours, "_EXACT_PHOTOS", 100)
    monkeypatch.setattr(neighbours, "_GROUP_VIEWS", 128)
    for count in (500, 2000):
        pairs.append(0)
        found = neighbours.find_neighbours(outlines(count), 3)
        assert [next(iter(row)) for row in found[-100:]] == list(range(100))
    assert pairs[1] < 5 * pairs[0]
