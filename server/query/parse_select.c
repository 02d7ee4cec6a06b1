/* select=*,label:column->key::cast.sum()::cast,count(),label:table!hint!inner(…),...table(…) */
#include "query/parse.h"

/* Types whose casts read nothing but their value; `regclass`, say, would reveal the catalog. */
static const char *const cast_types[] = {
    "text",   "varchar", "bool",     "boolean", "int",      "int2",      "int4",
    "int8",   "integer", "smallint", "bigint",  "real",     "float",     "float4",
    "float8", "numeric", "decimal",  "money",   "uuid",     "bytea",     "json",
    "jsonb",  "date",    "time",     "timetz",  "interval", "timestamp", "timestamptz",
};

static const char *const aggregates[] = {"count", "sum", "min", "max", "avg"};

static const char *take_one_of(struct scanner *in, const char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (scan_take_word(in, words[i]))
            return words[i];
    return NULL;
}

static bool refuse_unsupported(struct scanner *in, const char *what, const char *hint)
{
    const char *name = NULL;
    return scan_name(in, &name) && error_set(in->query->err, ERR_UNSUPPORTED, hint,
                                             "the %s \"%s\" is not supported", what, name);
}

static bool parse_cast(struct scanner *in, const char **cast)
{
    if (!scan_take_mark(in, "::"))
        return true;
    *cast = take_one_of(in, cast_types, COUNT_OF(cast_types));
    return *cast || refuse_unsupported(in, "cast to",
                                       "cast to a built-in text, number, boolean, date, time, "
                                       "uuid or JSON type, or do it in an SQL view");
}

static bool parse_aggregate(struct scanner *in, struct output *output)
{
    output->aggregate = take_one_of(in, aggregates, COUNT_OF(aggregates));
    if (!output->aggregate)
        return refuse_unsupported(in, "aggregate", "use count(), sum(), min(), max() or avg()");
    return scan_expect(in, "()") && parse_cast(in, &output->aggregate_cast);
}

static bool parse_field_output(struct scanner *in, struct output *output)
{
    output->kind = OUTPUT_FIELD;
    return scan_json_path(in, &output->field.path) && parse_cast(in, &output->cast) &&
           (!scan_take(in, ".") || parse_aggregate(in, output));
}

static bool parse_embed_options(struct scanner *in, struct node *embed)
{
    while (scan_take_mark(in, "!")) {
        if (scan_take_word(in, "inner"))
            embed->inner = true;
        else if (scan_take_word(in, "left"))
            embed->inner = false;
        else if (embed->hint)
            return scan_refuse(in, "inner or left");
        else if (!scan_name(in, &embed->hint))
            return false;
    }
    return true;
}

static bool parse_embed(struct scanner *in, struct node *parent, struct output *output, bool spread)
{
    struct node *embed = SCAN_NEW(in, struct node);
    *embed = (struct node){
        .parent = parent,
        .depth = parent->depth + 1,
        .name = output->field.name,
        .label = output->label ? output->label : output->field.name,
        .spread = spread,
        .limit = NO_LIMIT,
    };
    LL_APPEND(parent->children, embed);
    output->kind = OUTPUT_EMBED;
    output->embed = embed;
    return parse_embed_options(in, embed) && scan_open(in) &&
           (*in->at == ')' || parse_select(in, embed)) && scan_close(in);
}

static bool parse_output(struct scanner *in, struct node *node, struct output *output)
{
    if (scan_take_mark(in, "*")) {
        output->kind = OUTPUT_STAR;
        return true;
    }
    bool spread = scan_take(in, "...");
    if (!scan_name(in, &output->field.name))
        return false;
    if (!spread && in->at[0] == ':' && in->at[1] != ':') {
        in->at++;
        output->label = output->field.name;
        if (!scan_name(in, &output->field.name))
            return false;
    }
    if (!spread && strcmp(output->field.name, "count") == 0 && scan_take(in, "()")) {
        output->kind = OUTPUT_ROW_COUNT;
        output->aggregate = "count";
        return parse_cast(in, &output->aggregate_cast);
    }
    if (spread || *in->at == '(' || *in->at == '!')
        return parse_embed(in, node, output, spread);
    return parse_field_output(in, output);
}

bool parse_select(struct scanner *in, struct node *node)
{
    struct output **tail = &node->outputs;
    bool starred = false;
    do {
        struct output *output = SCAN_NEW(in, struct output);
        if (!parse_output(in, node, output))
            return false;
        if (output->kind == OUTPUT_STAR && starred)
            continue;
        starred |= output->kind == OUTPUT_STAR;
        *tail = output;
        tail = &output->next;
    } while (scan_take_mark(in, ","));
    return true;
}
