"""A run's way of prompting, written into a chat template that needs nothing of AgentGym."""

from typing import Any

from agentgym.tokens.templates import ChatTemplate, InlineTemplate
from agentgym_train.config.settings import SamplingSettings

_DEFAULT = (
    "{%% if %(name)s is undefined or %(name)s is none %%}"
    "{%% set %(name)s = %(value)r %%}{%% endif %%}"
)
_DEFAULT_SYSTEM = (
    "{%% if 'system' not in messages | map(attribute='role') %%}{%% set text = %r %%}"
    "{%% set messages = [{'role': 'system', 'content': text if messages[0].content is string "
    "else [{'type': 'text', 'text': text}]}] + messages %%}{%% endif %%}"
)
_SYSTEM_AS_USER = (
    "{% if messages[0].role == 'system' %}{% set text = messages[0].content %}"
    "{% set gap = '\\n\\n' if text is string else [{'type': 'text', 'text': '\\n\\n'}] %}"
    "{% set messages = [{'role': 'user', 'content': text + gap + messages[1].content}] "
    "+ messages[2:] %}{% endif %}"
)
_ONLY_THE_TASK = (
    "{% set roles = messages | map(attribute='role') | list + ['assistant'] %}"
    "{% set inline_turns = messages[roles.index('assistant'):] %}"
    "{% set inline_is_over = inline_turns and not add_generation_prompt %}"
    "{% set messages = messages[:roles.index('assistant')] %}"
    "{% set add_generation_prompt = add_generation_prompt or inline_turns != [] %}"
)
_BARE_TASK = "{{ %r }}{%% for each in messages %%}{{ each.content + '\\n\\n' }}{%% endfor %%}"
_INLINE_TURNS = (
    "{{ '' }}{%% for each in inline_turns %%}"
    "{{ each.content if each.role == 'assistant' else '\\n\\n' + each.content + '\\n\\n' }}"
    "{%% endfor %%}{{ %r if inline_is_over else '' }}"
)


def as_trained(tokenizer: Any, sampling: SamplingSettings, inline: bool) -> Any:
    """The tokenizer's own, unless the run had a system prompt, template options or inline turns."""
    options = sampling.template_options
    if not (options or inline or sampling.system is not None):
        return tokenizer.chat_template
    before = "".join(_DEFAULT % {"name": name, "value": value} for name, value in options.items())
    template = (InlineTemplate if inline else ChatTemplate)(tokenizer, options)
    if sampling.system is not None:
        apart = template.render([("system", "a"), ("user", "b")])
        lacks_role = apart == template.render([("user", "a\n\nb")])
        before += _DEFAULT_SYSTEM % sampling.system + _SYSTEM_AS_USER * lacks_role
    if tokenizer.chat_template:
        # Jinja drops a template's last line break, and the first one after a block.
        own = "\n" + tokenizer.get_chat_template(options.get("chat_template")).removesuffix("\n")
    else:
        own = _BARE_TASK % template.render([])
    if inline:
        return before + _ONLY_THE_TASK + own + _INLINE_TURNS % template.closing()
    return before + own
