"""The window's words in the user's language. `pyside6-lupdate` finds them by these two functions' names."""

from pathlib import Path

from PySide6.QtCore import QCoreApplication, QLibraryInfo, QLocale, QTranslator

from ..core.system.paths import PACKAGE

FOLDER = PACKAGE / "resources"


def tr(text: str, /, **values: object) -> str:
    """`text` translated, with its {placeholders} filled; in English if the translation has spoilt them."""
    translated = QCoreApplication.translate("", text)
    try:
        return translated.format(**values) if values else translated
    except (LookupError, ValueError, AttributeError, TypeError):
        return text.format(**values)


def QT_TR_NOOP(text: str) -> str:
    """Marks a constant, which is made before there is a translator, and goes through `tr` when shown."""
    return text


def install(locale: QLocale | None = None, folder: Path = FOLDER) -> list[QTranslator]:
    """Use `llamascope_LANGUAGE.qm` if there is one for `locale`, and with it Qt's words for its dialogs."""
    qt_folder, installed = QLibraryInfo.path(QLibraryInfo.LibraryPath.TranslationsPath), []
    for name, where in (("llamascope", str(folder)), ("qtbase", qt_folder)):
        translator = QTranslator(QCoreApplication.instance())
        if not translator.load(locale or QLocale.system(), name, "_", where):
            break
        QCoreApplication.installTranslator(translator)
        installed.append(translator)
    return installed
