"""XML from users' files."""

from xml.etree import ElementTree

from runflat.nesting import MAX_NESTING, check_nesting


def elements_of(text: str) -> list[ElementTree.Element]:
    """All of them as they were written, the top one first. Raises only ValueError."""
    if "<!ENTITY" in text:
        raise ValueError("it defines entities, which can expand without limit")
    try:
        elements = list(ElementTree.fromstring(text.strip()).iter())
    except ElementTree.ParseError as error:
        raise ValueError(str(error)) from None
    if len(elements) > MAX_NESTING and len(list(filter(len, elements))) >= MAX_NESTING:
        check_nesting(elements[0], iter)
    return elements


def plain_tag(tag: str) -> str:
    return tag.rpartition("}")[2].lower()


def parse_xml(text: str) -> ElementTree.Element:
    """The top element, with tags and attribute names in lower case and without namespaces."""
    for element in (elements := elements_of(text)):
        element.tag = plain_tag(element.tag)
        if (names := element.keys()) and not "".join(names).islower():
            element.attrib = {name.lower(): value for name, value in element.items()}
    return elements[0]
