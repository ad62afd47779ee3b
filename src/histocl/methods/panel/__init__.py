"""The panel: closed-form triage and a specialist per task. It keeps no slide."""
