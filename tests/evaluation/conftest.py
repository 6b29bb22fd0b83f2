from support.pair_sets import pair_set  # noqa: F401
