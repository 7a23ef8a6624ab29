# The fast recipe's changes to the head's training. docs/fast-recipe.md explains them.
_base_ = "rtdetr.py"

model = dict(
    bbox_head=dict(
        class_loss="matchability",
        dense_matches=9,
        box_matches=4,
        relations=True,
    )
)
