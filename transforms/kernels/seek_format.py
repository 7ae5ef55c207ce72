"""The layout of a JPEG's seek index, which is one array of uint64.

    fields | a JPEG header for crops of the file, as bytes | checkpoints

A JPEG's picture is coded in MCUs: small tiles that hold a few 8 x 8 blocks of each component. They follow each other
with no marks between them, and each block's first value, its DC, is coded as the difference from the block before.
So a decoder must start at the beginning. A checkpoint has what it takes to start elsewhere: the position in the file,
in bits, and the last DC of each component. Each row of MCUs has one at every so many columns, and a last one marks
the end of the data.
"""

VERSION = 1

# The fields.
ROWS, COLUMNS = 0, 1  # of MCUs
SPACING = 2  # columns between checkpoints
INTERVAL = 3  # MCUs between restart markers, or 0
MCU_HEIGHT, MCU_WIDTH = 4, 5  # in pixels
HEADER_BYTES = 6
SIZE_AT = 7  # where the header has the height and width
COMPONENTS = 8
# These have a field for each of three components.
BLOCKS = 9  # in one MCU
DC_TABLE, AC_TABLE = 12, 15  # where the header has its Huffman tables
DC_SYMBOLS = 18  # how many the file's own DC table has. In the header, those that it lacks follow
FIELDS = 21

# A checkpoint has three DC values of 12 bits each, and above them the position.
DC_BITS = 12
MAX_FILE_BYTES = 1 << 64 - 3 * DC_BITS - 3
DC_CATEGORIES = 12  # a difference is coded as its number of bits, from 0 to 11, and then those bits
