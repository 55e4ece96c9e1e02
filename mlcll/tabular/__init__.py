"""Users' tables: sheets, cells, label lists, feature recipes and encoders."""
