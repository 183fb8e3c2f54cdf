"""What part a word plays in an error message.

The lists hold the general language of failure, and no tool's own phrases. A word that is in none
of them is a subject, which is also how a language that is not listed gets by.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

VALUE = "<*>"
"""Stands for whatever varies."""

UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
"""Thai, Japanese and Chinese, which put no space between words."""


class Role:
    """The parts that a word can play. Each is a letter, so a text's roles can be searched."""

    FILLER = "f"  # says nothing about this failure: the, error, request
    NEGATION = "n"  # not, cannot
    VAGUE = "v"  # says that something went wrong, but not what: rejected, too
    BROAD = "b"  # names a family of causes: invalid, denied
    DEFINITE = "d"  # names a cause: missing, expired
    ACTION = "a"  # names a cause next after a negation: no such, unable to find
    OUTCOME = "o"  # names a cause anywhere after a negation: no flights found
    NAME = "x"  # looks like the name of one thing: get_user, --limit
    SUBJECT = "s"  # says what the failure is about: order, column
    CHARACTER = "c"  # half a subject, since a Chinese word takes about two


_FILLER = """
    a an the of to for in on at by with from into as and or but is are was were be been being am
    has have had do does did it its this that these those there you your we our i my while when
    during after before because due if so than then any some more please sorry e s ms sec seconds
    error errors err exception exceptions fatal fail failed fails failure occurred encountered
    happened raised caught uncaught unhandled following something went problem warning panic
    panicked
    call calling called execute executing execution run running invoke invoking invocation
    processing get getting fetch fetching post put patch make making perform try again later
    mcp rpc desc request requests response http https status code exit exited client server
    api url uri upstream remote service gateway internal connection connect network operation
    result returned responded message msg detail details reason info stderr stdout output
    observation input line last attempt attempts
    der die das ein eine ist wurde bei beim für von mit fehler в на с для при по ошибка
    el la le les un una une de du del en est es erreur erro errore
    错误 异常 失败 请求 调用 执行 的 了 请 エラー 失敗 例外 오류 에러 실패
"""
_NEGATION = """
    not no cannot can't cant couldn't unable won't don't doesn't didn't isn't aren't wasn't
    hasn't haven't never nothing without
    nicht kein keine keinen не нет нельзя невозможно pas ne não non
    无法 不能 不 未 没有 无 できません ません ない 없습니다 없음
"""
_VAGUE = """
    could only too must should need needs wrong validation reset frozen empty full busy down
    broken stale stolen lost inactive offline out over under kann konnte muss 已 必须
"""
_BROAD = """
    invalid illegal bad malformed incorrect unexpected denied forbidden unauthorized unauthorised
    unauthenticated unavailable unprocessable conflict violation expected
    ungültig ungültige ungültiger ungültiges verweigert неверный неверная неверное недопустимый
    недопустимое запрещен запрещён inválido inválida invalide denegado refusé
    无效 非法 拒绝 不正确 不合法 不可用 無効 不正 拒否
"""
_DEFINITE = """
    exists missing unknown unrecognized unrecognised undefined undeclared unresolved unsupported
    required already duplicate expired exceeded exceeds insufficient mismatch mismatched timeout
    timed refused unreachable overloaded overflow locked deadlock violates ambiguous corrupt
    corrupted unterminated exhausted throttled
    fehlt existiert unbekannt unbekannter unbekannte abgelaufen überschritten bereits отсутствует
    неизвестный истек истёк превышен превышено недостаточно уже introuvable insuficiente
    不存在 未找到 找不到 没有找到 缺少 缺失 未知 超时 过期 超过 超出 不足 已存在 不支持
    为空 频繁 重复 見つかりません 存在しません タイムアウト 期限切れ 必須
"""
_ACTION = "exist such enough find locate resolve match support appear существует existe"
_OUTCOME = """
    found defined supported allowed permitted available recognized recognised installed
    gefunden найден найдена найдено найдены encontrado encontrada trouvé
"""
_ROLES = {
    word: role
    for role, listed in {
        Role.FILLER: _FILLER,
        Role.NEGATION: _NEGATION,
        Role.VAGUE: _VAGUE,
        Role.BROAD: _BROAD,
        Role.DEFINITE: _DEFINITE,
        Role.ACTION: _ACTION,
        Role.OUTCOME: _OUTCOME,
    }.items()
    for word in listed.split()
}

_UNSPACED_CHARACTER = re.compile(f"[{UNSPACED}]")
_UNSPACED_WORDS = sorted(filter(_UNSPACED_CHARACTER.match, _ROLES), key=len, reverse=True)
LETTER = rf"[^\W{UNSPACED}]"
WORD = re.compile(
    rf"-{{0,2}}+{LETTER}++(?:['-]{LETTER}++)*+(?:\(\))?+"
    rf"|(?=[{UNSPACED}])(?:{'|'.join(_UNSPACED_WORDS)}|.)"
)
_DIGIT = re.compile(r"\d")
_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ERRNO = re.compile(
    r"E(?:NO(?:ENT|SPC|MEM|BUFS|TDIR|TEMPTY|TFOUND|SYS|EXEC)|CONN[A-Z]+|ADDR[A-Z]+|AI_[A-Z]+|ACCES"
    r"|PERM|EXIST|ISDIR|PIPE|BUSY|INVAL|MFILE|AGAIN|ROFS|TIMEDOUT|RESOLVE|[A-Z]+UNREACH)"
)


words = WORD.findall
"""The words of a text. Where a script has no spaces, each unlisted character is a word."""


class Gist(NamedTuple):
    """What a piece of text says, judged by the roles of its words."""

    subjects: float
    empty: bool
    negated: bool
    troubled: bool
    states_cause: bool
    definite: bool
    complete: bool
    """It says what went wrong and with what, so it needs no more text."""


@lru_cache(maxsize=1 << 12)
def gist(text: str) -> Gist:
    """Judge what a text says by the roles of its words."""
    word_roles = "".join(map(roles, text.split()))
    if Role.ACTION in word_roles and Role.NEGATION not in word_roles:
        before = words(text)[: word_roles.index(Role.ACTION)][-2:]
        word_roles += Role.DEFINITE * (" ".join(before).lower() == "failed to")
    return _gist_of_roles(word_roles.replace(Role.FILLER, ""))


def gist_of(said: Iterable[str]) -> Gist:
    """Return the `gist` of a sequence of words."""
    return gist(" ".join(said))


@lru_cache(maxsize=1 << 12)
def _gist_of_roles(word_roles: str) -> Gist:
    _, negation, after = word_roles.partition(Role.NEGATION)
    definite = (
        Role.DEFINITE in word_roles
        or Role.OUTCOME in after
        or Role.NEGATION + Role.ACTION in word_roles
    )
    states_cause = definite or Role.BROAD in word_roles
    troubled = states_cause or bool(negation) or Role.VAGUE in word_roles
    subjects = word_roles.count(Role.SUBJECT) + word_roles.count(Role.CHARACTER) / 2
    complete = definite and subjects >= 1
    return Gist(
        subjects, not word_roles, bool(negation), troubled, states_cause, definite, complete
    )


@lru_cache(maxsize=1 << 14)
def roles(unbroken: str) -> str:
    """Return the role of each word in a text without spaces, which is mostly a single word."""
    bare = unbroken.strip("'\".,:;")
    if bare.isalpha() and bare.isascii() and bare[1:].islower():  # the usual case
        return _ROLES.get(bare.lower()) or _role_by_ending(bare)
    return "".join(
        _ROLES.get(word.lower()) or _role_by_shape(word) or _role_by_ending(word)
        for word in words(unbroken)
    )


def _role_by_ending(word: str) -> str:
    return Role.VAGUE if len(word) > 4 and word.lower().endswith("ed") else Role.SUBJECT


def _role_by_shape(word: str) -> str | None:
    if word.isalpha() and word.isascii() and word[1:].islower():  # the usual case
        return None
    if _DIGIT.search(word):
        return Role.FILLER
    if _UNSPACED_CHARACTER.match(word):
        return Role.CHARACTER
    if word.startswith("-") or word.endswith("()"):
        return Role.NAME
    if _ERRNO.fullmatch(word) or word.startswith("ERR_"):
        return Role.DEFINITE
    if len(parts := _PART.findall(word)) < 2:
        return None
    # `channel_not_found` and `AccessDenied` are sentences, where `get_user` is a name.
    said = gist(" ".join(parts).lower())
    if said.states_cause:
        return Role.DEFINITE if said.definite else Role.BROAD
    if said.negated:
        return Role.VAGUE
    return Role.SUBJECT if word.count("-") == 1 else Role.NAME
