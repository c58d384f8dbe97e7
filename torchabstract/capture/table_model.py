"""A model of a table's columns as a module: look-up tables for the labels, then the numeric part."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..domain import Domain
from .encoding import Encoding, Feed
from .program import Loaded, flat_rows


class Lookup(nn.Module):
    """A column's table, on whole rows."""

    table: Tensor

    def __init__(self, feed: Feed, table: Tensor) -> None:
        super().__init__()
        self.feed = feed
        self.register_buffer("table", table)

    def forward(self, rows: Tensor) -> Tensor:
        held = rows[:, self.feed.position]
        return F.embedding((held - self.feed.first if self.feed.first else held).long(), self.table)


class TableModel(Loaded, nn.Module):
    """Maps (batch, n) to (batch, m). An input in `categories` holds the position of one of its labels."""

    like: Tensor
    order: Tensor

    def __init__(
        self, body: nn.Module, encoding: Encoding, like: Tensor, domain: Domain | None = None
    ) -> None:
        """`body` is the numeric part, and `like` has its rows' type. Without a domain, rows are its own."""
        super().__init__()
        self.body, self.encoding = body, encoding
        if domain is None:
            self.n_inputs, self.feeds = len(encoding.columns), encoding.own_feeds()
            names = tuple(column.name or f"x{i}" for i, column in enumerate(encoding.columns))
            self.input_names = names if all(column.name for column in encoding.columns) else None
            named = zip(names, encoding.columns, strict=True)
            self.categories = {name: c.labels for name, c in named if c.labels and not c.is_flag}
        else:
            self.n_inputs, self.feeds = len(domain), encoding.feeds(domain)
            self.input_names, self.categories = domain.names, dict(domain.categories)

        self.encoders = nn.ModuleList()
        sources: dict[
            int, int
        ] = {}  # for each place of the body's row: one in the row, or in a look-up after it
        width = self.n_inputs
        for feature in encoding.features:
            feed = self.feeds[feature.column]
            if feed.labels is None:
                sources |= dict.fromkeys(feature.places, feed.position)
            else:
                self.encoders.append(Lookup(feed, encoding.table(feature, feed.labels).to(like)))
                sources |= {place: width + i for i, place in enumerate(feature.places)}
                width += len(feature.places)
        order = torch.tensor([sources[place] for place in range(len(sources))], device=like.device)
        self.register_buffer("order", order.long(), persistent=False)
        self.register_buffer("like", like.new_zeros(()), persistent=False)
        self.eval()

    @property
    def example_input_array(self) -> Tensor:
        return self.like.expand(1, self.n_inputs)

    @property
    def whole_columns(self) -> list[int]:
        """The positions of the inputs that must be integers."""
        return [feed.position for column, feed in self.feeds.items() if self.encoding.columns[column].whole]

    def matched(self, domain: Domain) -> "TableModel":
        """The same model, with the same weights, on rows as the domain lays them out."""
        same_names = self.input_names == domain.names and self.categories == dict(domain.categories)
        if same_names and self.feeds == self.encoding.feeds(domain):
            return self
        with torch.inference_mode(False):
            model = TableModel(self.body, self.encoding, self.like, domain)
        model.model_name, model.output_names = self.model_name, self.output_names
        return model

    def forward(self, x: Tensor) -> Tensor:
        rows = flat_rows(x, self.n_inputs).to(self.like.dtype)
        encoded = torch.cat([rows, *(encoder(rows) for encoder in self.encoders)], 1)
        return self.body(encoded.index_select(1, self.order))
