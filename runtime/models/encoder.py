"""One stage of a cascade, loaded on a device: its backbone, and its head's trained weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import safetensors.numpy

from fieldshot.runtime.backends import Session
from fieldshot.runtime.base.arrays import Floats, Pixels
from fieldshot.runtime.models.bundle import Bundle
from fieldshot.runtime.models.manifest import HeadSettings, HeadSpec, StageSpec


@dataclass(frozen=True, eq=False)
class HeadWeights:
    """The parts of a head that come from the bundle, and do not depend on a support set."""

    bundle: Bundle
    spec: HeadSpec
    session: Session  # layer 0, the metric head
    layers: Session | None  # trained graph layers on top of it
    adapter: Session | None
    logit_factor: float = 1  # see `StageSpec`

    @property
    def settings(self) -> HeadSettings:
        """The head's priors, from the manifest."""
        return self.spec.settings

    @cached_property
    def confidence_net(self) -> bytes | None:
        """The serialized calibration network, if the head has one."""
        return self._read_optional_file(self.spec.confidence_net)

    @cached_property
    def name_prior(self) -> bytes | None:
        """The serialized map from class names to embeddings, if the head has one."""
        return self._read_optional_file(self.spec.name_prior)

    @cached_property
    def species_means(self) -> Floats | None:
        """The (species, d) mean adapted embeddings of the species that the head was fitted on."""
        content = self._read_optional_file(self.spec.species_means)
        return safetensors.numpy.load(content)["means"].astype(np.float32) if content else None

    def adapt_embeddings(self, embeddings: Floats) -> Floats:
        """Map an encoder's embeddings (n, d) to the (n, d) features that the head compares."""
        return self.adapter.run({"embeddings": embeddings})[0] if self.adapter else embeddings

    def _read_optional_file(self, name: str | None) -> bytes | None:
        return self.bundle.read_file(name) if name else None


@dataclass(frozen=True, eq=False)
class Encoder:
    """A backbone that embeds square crops. Threads may share it."""

    spec: StageSpec
    backbone: Session
    head_weights: HeadWeights
    previous: "Encoder | None"  # the stage before it in its cascade

    @property
    def space_id(self) -> str:
        """The identifier of the function that produces its embeddings, on any machine."""
        return self.spec.space_id

    @property
    def image_size(self) -> int:
        """The side of its square input, in pixels."""
        return self.spec.image_size

    @property
    def shares_previous_head(self) -> bool:
        """Whether its embeddings can be compared with those of the previous stage."""
        return self.spec.head is None

    def embed_batch(self, crops: Pixels, previous_embeddings: Floats | None = None) -> Floats:
        """Return the (n, d) embeddings of `crops` (n, image_size, image_size, 3).

        Args:
            previous_embeddings: (n, d), the previous stage's, which a later stage requires. It
                replaces their first backbone's columns, and keeps those of any other backbone.
        """
        embeddings = self.backbone.run({"pixels": crops})[0].reshape(len(crops), -1)
        if self.previous is None:
            return embeddings
        assert previous_embeddings is not None
        replaced_width = self.previous.head_weights.settings.widths[0]
        return np.hstack([embeddings, previous_embeddings[:, replaced_width:]])
