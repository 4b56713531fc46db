package policy

func parseAllowedHost(text string) (string, error) { return parseText(text) }

func parsePublished(text string) (string, error) { return parseText(text) }
