"""From stream entries to checked events. Pure.

    entries ─ split ─ messages ─ cells ─ mapping ─ rules ─ events and rejections

`decode` joins the steps.
"""
