"""Box geometry on NumPy arrays, in float64 and without torch.

A rotated box is (cx, cy, w, h, angle) in pixels and radians. `w` lies along the angle, which
turns from +x towards +y: clockwise on screen, since y points down.

    +-----------> x
    | `.  ) angle
    |   `.
    v y   ` w

A polygon is a quadrilateral (x1, y1, ..., x4, y4) of either winding. It may be concave.
"""
