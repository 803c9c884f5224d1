def read_doctor(output):
    """Its lines by name. A remedy is under the name of the line before it, and "remedy"."""
    fields, last = {}, ""
    for line in output.partition("\n\n")[0].splitlines():
        name = line[:9].strip()
        last = f"{last} remedy" if name == "Remedy" else name
        fields[last] = line[9:]
    return fields
