import copy

from hypothesis import strategies as st

junk = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2000) | st.floats(-2, 9) | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=3,
)


def _places(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from _places(value[key])


@st.composite
def mangled(draw, sound):
    """A sound document with one part, at any depth, removed or replaced."""
    document = copy.deepcopy(sound)
    places = list(_places(document))
    parent, key = places[draw(st.integers(0, len(places) - 1))]
    if draw(st.booleans()):
        del parent[key]
    else:
        parent[key] = draw(junk)
    return document
