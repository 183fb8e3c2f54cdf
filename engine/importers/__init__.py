"""Runs recorded elsewhere into the log, and the log out to a file.

records -> sources -> formats -> Transcript -> timeline -> writer
"""

from backtrail.engine.importers.exports import ExportSummary, export_log
from backtrail.engine.importers.importer import import_files
from backtrail.engine.importers.summary import ImportSummary

__all__ = ["ExportSummary", "ImportSummary", "export_log", "import_files"]
