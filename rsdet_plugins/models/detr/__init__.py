"""RT-DETR's decoder and its training, for horizontal and for oriented boxes."""
