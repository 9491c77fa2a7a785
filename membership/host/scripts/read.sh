for file; do
	if ! [ -f "$file" ] || ! content=$(base64 <"$file"); then
		say unreadable
		exit 1
	fi
	# The dot keeps an empty file from looking like no answer.
	say file "$(printf %s "$content" | tr -d '\n')."
done
