.items | map(select(.name | test("^(b|n)[a-z]+t$")) | {name, total: (.price * (.sold | add // 0))}) | sort_by(.total)
