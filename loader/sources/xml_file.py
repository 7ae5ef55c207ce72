"""XML from users' files."""

from xml.etree import ElementTree

from runflat.nesting import check_nesting


def parse_xml(text: str) -> ElementTree.Element:
    """With tags and attribute names in lower case and without namespaces. Raises only ValueError."""
    if "<!ENTITY" in text:
        raise ValueError("it defines entities, which can expand without limit")
    try:
        top = ElementTree.fromstring(text.strip())
    except ElementTree.ParseError as error:
        raise ValueError(str(error)) from None
    check_nesting(top, iter)
    for element in top.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
        if (names := element.keys()) and not "".join(names).islower():
            element.attrib = {name.lower(): value for name, value in element.items()}
    return top
