"""The options that commands and job files share. The parser and the jobs' schema are both made from them.

`dmvf --help` reads this module, so it imports only the standard library.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Option:
    """A keyword argument of an estimator or a workflow. One that the user leaves out is not passed."""

    name: str
    kind: Callable[[str], Any]  # int, float, bool, str, or a function of the text
    help: str
    default: Any = None  # only shown
    choices: Sequence[str] = ()
    is_list: bool = False
    placeholder: str | None = None


def word_or_none(text: str) -> str | None:
    return None if text.lower() == "none" else text


def name_or_false(text: str) -> str | Literal[False]:
    return False if text == "none" else text


def _columns(name: str, help: str) -> Option:
    return Option(name, str, help, is_list=True, placeholder="COLUMN")


def _mark(name: str, help: str, default: str) -> Option:
    return Option(name, str, help, default, placeholder="MARK")


def _word(name: str, help: str, *choices: str) -> Option:
    """The first choice is the default."""
    return Option(name, str, help, choices[0], choices)


# How to read one file
READING = (
    _columns("row_id", "the column that names the samples (default: one named like an ID)"),
    _columns("column_id", "the column that names users or features, which makes a table a log"),
    _columns("value", "the column of a log's values"),
    Option("min_value", float, "leave out a log's rows with a smaller value", placeholder="X"),
    Option("count", bool, "count each row of a log as 1"),
    _columns("text", "a column of text, whose words become features"),
    _columns("categories", "a column of categories, each of which becomes a feature"),
    _mark("category_separator", "what stands between categories in one cell", "|"),
    _columns("numbers", "a column of numbers that is a feature, though it looks like IDs or totals"),
    Option("dates", bool, "read ISO dates and times as seconds since 1970"),
    _columns("ignore", "a column to leave out"),
    _mark("delimiter", "what stands between cells: tab, or characters", "found"),
    _mark("decimal", "the decimal mark, a point or a comma", "found"),
    _mark("thousands", "the mark between thousands", "none"),
    Option("header", bool, "whether a header names the columns, if unclear"),
    Option("skip_rows", int, "the lines above the table", "found", placeholder="N"),
    Option("quotes", bool, "whether quotes enclose cells, if unclear"),
    Option("encoding", str, "the encoding of text files", "UTF-8, UTF-16 or Windows-1252", placeholder="NAME"),
    Option("sheet", str, "the sheet of a workbook that has several", placeholder="NAME"),
    Option("totals", str, "what becomes of a row or column of totals", "an error", ("drop", "keep")),
    Option("empty_rows", str, "whether empty rows without IDs are samples, if unclear", choices=("drop", "keep")),
    Option("samples", str, "where the samples are", "rows, or found in .mat", ("rows", "columns")),
    Option("views", str, "a variable or dataset to read, if unclear", is_list=True, placeholder="NAME"),
    Option("labels", name_or_false, "the variable or column that holds known labels, or none", placeholder="NAME"),
    Option("count_from", int, "give rows without IDs their numbers as IDs, starting at N", placeholder="N"),
)

# How to match files with each other
UNMATCHED = _word("unmatched", "what becomes of samples that only some files have", "error", "drop", "keep")
UNDIRECTED = Option("undirected", bool, "add the reverse of each edge of --graph")

# Where to compute, and with how much
RESOURCES = (
    Option("max_memory", str, "resident size of a process or worker, such as 2GB", "half the limit"),
    Option("n_jobs", int, "threads, without a cluster", "every core"),
    Option("work_dir", str, "folder or URL for temporary data"),
)
CLUSTER = (
    Option("cluster", str, "start the cluster that this YAML file describes", placeholder="FILE"),
    Option("scheduler", str, "use this running Dask scheduler", placeholder="ADDRESS"),
)

# The estimators' parameters
RANDOM_STATE = Option("random_state", int, "seed, for a repeatable result")
DTYPE = Option(
    "dtype", str, "precision (default: float32 if the input's only floats are)", choices=("float32", "float64")
)
TFIDF = Option("preprocess", word_or_none, "auto weighs counts by tf-idf; none uses the matrices as given", "auto")
VIEW_WEIGHTING = Option(
    "preprocess", word_or_none, "auto weighs each view by its values; none uses the views as given", "auto"
)
LCE = (
    Option("n_components", int, "the rank", 100),
    Option("content_weight", float, "α, the content's share of the error", 0.5),
    Option("graph_weight", float, "β; 0 uses no graph", 0.05),
    Option("regularization", float, "λ, the penalty on the factors' size", 0.5),
    Option("n_neighbors", int, "neighbours of each item, when no graph is given", 1),
    _word("solver", "coordinate descent, or the authors' multiplicative updates", "cd", "mu"),
    _word("scoring", "how new items are scored", "auto", "clipped"),
    TFIDF,
    Option("max_iter", int, "the most iterations", 200),
    Option("tol", float, "stop when the objective moves by at most this share", 1e-4),
    Option("atol", float, "stop when the objective moves by at most this much", 0.0),
    RANDOM_STATE,
    DTYPE,
)
DEEPMVC = (
    Option("n_clusters", int, "the number of clusters", 10),
    Option("hidden_layer_sizes", int, "the widths of the hidden layers, if any", (100, 50), is_list=True),
    _word("init", "the start; layerwise is the authors'", "auto", "spectral", "kmeans", "layerwise"),
    _word("residuals", "the labels at which residuals are taken", "current", "previous"),
    VIEW_WEIGHTING,
    Option("max_iter", int, "the most iterations", 100),
    Option("tol", float, "stop when the objective moves by at most this share", 1e-7),
    RANDOM_STATE,
    DTYPE,
)

# Holding items out, and scoring LCE on them
SPLIT_SIZES = (
    Option("test_size", float, "the share of the items to test on", 0.1),
    Option("validation_size", float, "the share of the items to tune on", 0.1),
)
SPLIT_SEED = Option("split_seed", int, "for a random split", 0, placeholder="N")
SPLITTING = (*SPLIT_SIZES, SPLIT_SEED)
SCORED_LENGTH = Option("n", int, "the length of each user's list", 50)
NO_RIDGE = Option("no_ridge", bool, "leave out ridge regression, the slowest baseline")

# Results
RECOMMENDING = (
    _word("what", "what the lists hold", "users", "items", "similar"),
    Option("n", int, "the length of each list", 10),
    Option("user", str, "for --what items (default: all)", is_list=True, placeholder="ID"),
    Option("item", str, "for --what similar: a fitted item", is_list=True, placeholder="ID"),
)
TITLE = Option("title", str, "the page's heading", placeholder="TEXT")
