package mask

import "bytes"

// minWord is the length of the shortest declared secret that is masked, where it stands as a word.
const minWord = 4

// findWords returns the words in data[from:], and where one begins that more input could complete or make part of another.
func findWords(words []string, data []byte, from int) (spans []span, unfinished int) {
	unfinished = len(data)
	for _, word := range words {
		for at := from; ; at++ {
			next := bytes.Index(data[at:], []byte(word))
			if next < 0 {
				break
			}
			at += next
			if startsWord(data, at) && (at+len(word) == len(data) || !isWordByte(data[at+len(word)])) {
				spans = append(spans, span{at, at + len(word)})
			}
		}
		for at := max(from, len(data)-len(word)); at < unfinished; at++ {
			if startsWord(data, at) && string(data[at:]) == word[:len(data)-at] {
				unfinished = at
			}
		}
	}
	return spans, unfinished
}

// startsWord also holds after a colour code, and after an escape such as \n in a quoted string.
func startsWord(data []byte, at int) bool {
	if at == 0 || !isWordByte(data[at-1]) || at > 1 && data[at-2] == '\\' {
		return true
	}
	return data[at-1] == 'm' && bytes.HasSuffix(bytes.TrimRight(data[max(0, at-maxGapBytes):at-1], "0123456789;"), []byte("\x1b["))
}
