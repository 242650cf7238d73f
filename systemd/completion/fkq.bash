# shellcheck shell=bash
# Completion for fkq and fkqd. It reads their --help, so it knows the commands and flags of whichever is installed.

_fkq() {
  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
  local command=("${COMP_WORDS[0]/#\~\//$HOME/}") help flags='' commands word
  local list_commands='/^Subcommands:/,/^$/s/^  \([a-z][a-z0-9-]*\).*/\1/p'
  COMPREPLY=()
  # Only words that the help lists as commands are passed on, so nothing but --help ever runs.
  while help=$("${command[@]}" --help 2>/dev/null); do
    # A command also takes the flags of those above it.
    flags+=$(sed -n 's/^  \(-[^ ]*\( [A-Z][A-Z:]*\>\)\?\).*/\1/p' <<<"$help")$'\n'
    commands=$(sed -n "$list_commands" <<<"$help")
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
      if [[ -n $word && " ${command[*]} " != *" $word "* ]] && grep -qxF -- "$word" <<<"$commands"; then
        command+=("$word")
        continue 2
      fi
    done
    break
  done

  # An empty reply leaves the shell to complete file names.
  if [[ $previous == -* && ,${flags//$'\n'/,} == *",$previous "* ]]; then
    return
  elif [[ $current == -* ]]; then
    mapfile -t COMPREPLY < <(compgen -W "$(grep -o -- '--[a-z0-9-]*' <<<"$flags" | sort -u)" -- "$current")
  elif [[ -n $commands ]]; then
    mapfile -t COMPREPLY < <(compgen -W "$commands" -- "$current")
    if [[ $help == *Positionals:* ]]; then
      compopt -o filenames 2>/dev/null
      mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -- "$current")
    fi
  fi
}

complete -o default -F _fkq fkq fkqd
