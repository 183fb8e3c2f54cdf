"""Guesses the kind of an error that arrived as text alone."""

import re
from functools import lru_cache

from backtrail.events import Kind
from backtrail.projections.clustering.lines import key_line
from backtrail.projections.clustering.templates import Template, template_of

_STATUS_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("400", "405", "413", "415", "422"), "invalid_input"),
    **dict.fromkeys(("401", "403", "407"), "auth"),
    **dict.fromkeys(("402", "409", "412", "423"), "business_rule"),
    **dict.fromkeys(("404", "410"), "not_found"),
    **dict.fromkeys(("408", "504"), "timeout"),
    **dict.fromkeys(("502", "503", "529"), "unavailable"),
    "429": "rate_limit",
    "500": "internal",
}

# The first kind with a cue in the text wins. `ReadTimeout` is read as "read timeout".
_CUES: dict[Kind, str] = {
    "rate_limit": r"rate.?limit|too many requests|throttl|quota|resource exhausted|slow down"
    r"|限流|频繁|レート制限|слишком много запросов|zu viele anfragen",
    "timeout": r"timed? ?out|deadline|超时|タイムアウト|тайм-?аут|время ожидания|zeitüberschreitung"
    r"|tiempo de espera|시간 초과",
    "network": r"connection (?:error|refused|reset|aborted|closed|failed|lost)|connect error"
    r"|(?:to|not|n't) connect|\beconn|\benotfound|\beai again|unreach|broken pipe|hang up|\bdns\b"
    r"|\bssl|\btls\b|certificate verif|name resolution|name not resolved|resolve host"
    r"|service not known|\bnetwork|连接|网络|接続|соединени|verbindung",
    "auth": r"unauthori[sz]ed|unauthenticated|authenticat|forbidden"
    r"|(?:permission|access).{0,4}denied"
    r"|not authori[sz]ed|permission error|credential|api.?key|\beacces|\beperm|not logged in"
    r"|token.{0,12}(?:expired|invalid)|(?:expired|invalid) (?:access )?token"
    r"|权限|未授权|认证|権限|認証|доступ запрещ|авториз|zugriff verweigert",
    "unavailable": r"unavailable|overloaded|bad gateway|maintenance|no module named|not installed"
    r"|不可用|繁忙|利用できません|недоступ|nicht verfügbar",
    "bad_output": r"assertion|json ?decode|not valid json"
    r"|(?:decod|pars)\w{1,3} (?:the )?(?:response|json)"
    r"|(?:invalid|malformed|unexpected|empty) (?:response|reply|output)",
    "not_found": r"not ?found|no such|(?:not|n't) (?:exist|find)|\benoent|\bno \w+ found"
    r"|(?:to|not) locate|not resolve to"
    r"|unknown (?:tool|command)|不存在|未找到|找不到|見つかりません|存在しません|не найден"
    r"|не существует|nicht gefunden|existiert nicht|no encontrad|introuvable|찾을 수 없",
    "internal": r"internal (?:server )?error|\bpanic|segmentation fault|null pointer|out of memory"
    r"|内部|внутренняя|interner",
    "business_rule": r"insufficient|not enough|already|not (?:allowed|eligible|available|permitted)"
    r"|(?<!object )cannot be \w+ed\b|declined|out of stock|policy"
    r"|不足|已存在|不允许|недостаточно|bereits",
    "invalid_input": r"invalid|illegal|malformed|required|missing|must|should|expected|unsupported"
    r"|not support|unknown|unrecogni[sz]ed|validation|bad request|too (?:long|large|many)|exceed"
    r"|(?:syntax|type|value|name|key|index|attribute|indentation|division|reference|import) error"
    r"|无效|参数|格式|缺少|無効|不正|必須|неверн|недопустим|ungültig|inválid",
}
_PATTERNS = {kind: re.compile(cue) for kind, cue in _CUES.items()}
_WORD_BREAK = re.compile(r"_|(?<=[a-z])(?=[A-Z])")


def guess_kind(message: str) -> Kind:
    """Return the kind of error that the message suggests, or "unknown".

    Only the masked line is read, so an id or a quoted value cannot sway the guess.
    """
    return _kind_of(template_of(key_line(message)))


@lru_cache(maxsize=1 << 12)
def _kind_of(template: Template) -> Kind:
    for code in template.codes:
        if code in _STATUS_KINDS:
            return _STATUS_KINDS[code]
    if template.reply_field:
        return "bad_output"
    said = " ".join((template.exception, *template.codes, template.text))
    text = _WORD_BREAK.sub(" ", said).lower()
    return next((kind for kind, cue in _PATTERNS.items() if cue.search(text)), "unknown")
