"""Edits the top-level properties of an XMP document."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from xml.dom import minidom

_RDF_NAMESPACE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_EMPTY_DOCUMENT = (
    f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{_RDF_NAMESPACE}"/></x:xmpmeta>'
)
_XMLNS_NAMESPACE = "http://www.w3.org/2000/xmlns/"


@dataclass(frozen=True)
class XmpProperty:
    """The identity of a top-level property."""

    namespace: str
    prefix: str  # the namespace's conventional prefix
    name: str
    container: str = "Bag"  # the RDF container, if the value is a list


class XmpDocument:
    """A parsed sidecar whose top-level properties can be edited, leaving all else intact."""

    def __init__(self, content: bytes = b"") -> None:
        self._dom = minidom.parseString(content or _EMPTY_DOCUMENT)
        rdf_elements = self._dom.getElementsByTagNameNS(_RDF_NAMESPACE, "RDF")
        if self._dom.doctype or not rdf_elements:
            raise ValueError("the sidecar is not XMP")
        self._rdf = rdf_elements[0]

    def to_bytes(self) -> bytes:
        """Return the document as UTF-8, without an XML declaration."""
        return b"".join(node.toxml().encode() + b"\n" for node in self._dom.childNodes)

    def list_properties(self) -> list[tuple[str, str]]:
        """Return the namespace and the name of each top-level property."""
        return [
            (node.namespaceURI or "", node.localName or "")
            for description in self._ensure_descriptions()
            for node in _list_property_nodes(description)
        ]

    def remove_properties(self, predicate: Callable[[str, str], bool]) -> None:
        """Remove the top-level properties whose namespace and name satisfy `predicate`."""
        for description in self._ensure_descriptions():
            for node in _list_property_nodes(description):
                if not predicate(node.namespaceURI or "", node.localName or ""):
                    continue
                if isinstance(node, minidom.Attr):
                    description.removeAttributeNode(node)
                else:
                    description.removeChild(node)

    def ensure_property(self, xmp_property: XmpProperty) -> minidom.Element:
        """Return the top-level element of `xmp_property`, creating it if there is none."""
        namespace, name = xmp_property.namespace, xmp_property.name
        for element in self._rdf.getElementsByTagNameNS(namespace, name):
            if element.parentNode and element.parentNode.parentNode is self._rdf:
                return element
        descriptions = self._ensure_descriptions()
        element = self._dom.createElementNS(namespace, f"{xmp_property.prefix}:{name}")
        element.setAttribute(f"xmlns:{xmp_property.prefix}", namespace)
        # Some programs rewrite a simple value as an attribute.
        for description in descriptions:
            if description.hasAttributeNS(namespace, name):
                value = description.getAttributeNS(namespace, name)
                element.appendChild(self._dom.createTextNode(value))
                description.removeAttributeNS(namespace, name)
        return descriptions[0].appendChild(element)

    def ensure_container(self, xmp_property: XmpProperty) -> minidom.Element:
        """Return the RDF container of `xmp_property`. A simple value becomes its first item."""
        element = self.ensure_property(xmp_property)
        for child in element.childNodes:
            if isinstance(child, minidom.Element):
                return child
        simple_value = get_text(element)
        _remove_children(element)
        container = element.appendChild(self._create_rdf_element(self._rdf, xmp_property.container))
        self.replace_items(container, [], [simple_value] if simple_value else [])
        return container

    def replace_items(
        self, container: minidom.Element, old_texts: Sequence[str], new_texts: Sequence[str]
    ) -> None:
        """Remove the items that are only in `old_texts`, and append the missing `new_texts`."""
        for item in container.getElementsByTagNameNS(_RDF_NAMESPACE, "li"):
            if get_text(item) in old_texts and get_text(item) not in new_texts:
                container.removeChild(item)
        existing_texts = get_item_texts(container)
        for text in dict.fromkeys(new_texts):
            if text not in existing_texts:
                item = container.appendChild(self._create_rdf_element(container, "li"))
                self.set_text(item, text)

    def set_text(self, element: minidom.Element, text: str) -> None:
        """Replace the content of `element` by `text`."""
        _remove_children(element)
        element.appendChild(self._dom.createTextNode(text))

    def _ensure_descriptions(self) -> list[minidom.Element]:
        """Return the top-level rdf:Description elements, creating one if there is none."""
        descriptions = [
            element
            for element in self._rdf.getElementsByTagNameNS(_RDF_NAMESPACE, "Description")
            if element.parentNode is self._rdf
        ]
        if descriptions:
            return descriptions
        description = self._rdf.appendChild(self._create_rdf_element(self._rdf, "Description"))
        description.setAttribute(f"{self._rdf.prefix or 'rdf'}:about", "")
        return [description]

    def _create_rdf_element(self, prefix_source: minidom.Element, name: str) -> minidom.Element:
        """Return a new RDF element that has the namespace prefix of `prefix_source`."""
        qualified_name = f"{prefix_source.prefix}:{name}" if prefix_source.prefix else name
        return self._dom.createElementNS(_RDF_NAMESPACE, qualified_name)


def _list_property_nodes(description: minidom.Element) -> list[minidom.Attr | minidom.Element]:
    """Return the properties of an rdf:Description, which are attributes or child elements."""
    return [
        node
        for node in (*description.attributes.values(), *description.childNodes)
        if isinstance(node, minidom.Attr | minidom.Element)
        and node.namespaceURI not in (None, _RDF_NAMESPACE, _XMLNS_NAMESPACE)
    ]


def _remove_children(element: minidom.Element) -> None:
    for child in list(element.childNodes):
        element.removeChild(child)


def get_item_texts(container: minidom.Element) -> list[str]:
    """Return the text of each item of an RDF container."""
    return list(map(get_text, container.getElementsByTagNameNS(_RDF_NAMESPACE, "li")))


def get_text(element: minidom.Element) -> str:
    """Return the text directly inside `element`, without surrounding whitespace."""
    return "".join(child.nodeValue or "" for child in element.childNodes).strip()
