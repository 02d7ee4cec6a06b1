#include "query/relationship.h"

#include "base/suggest.h"
#include "base/vec.h"
#include "query/lookup.h"

typedef VEC(struct relationship) relationships;

const struct column_list *hop_source_columns(const struct hop *hop)
{
    return hop->forward ? &hop->key->from_columns : &hop->key->to_columns;
}

const struct column_list *hop_target_columns(const struct hop *hop)
{
    return hop->forward ? &hop->key->to_columns : &hop->key->from_columns;
}

static bool is_part_of_primary_key(const struct foreign_key *key)
{
    for (size_t i = 0; i < key->from_columns.count; i++)
        if (!column_list_has(&key->from->key, key->from_columns.items[i]))
            return false;
    return true;
}

/* A junction is a table whose primary key holds both foreign keys. */
static void add_through_junction(relationships *all, const struct foreign_key *near)
{
    const struct table *junction = near->from;
    if (!is_part_of_primary_key(near))
        return;
    for (size_t i = 0; i < junction->foreign_key_count; i++) {
        const struct foreign_key *far = junction->foreign_keys[i];
        if (far != near && far->from == junction && far->to->listed && is_part_of_primary_key(far))
            VEC_PUSH(all, (struct relationship){{near, false}, {far, true}, false});
    }
}

static void add_all(relationships *all, const struct table *table)
{
    for (size_t i = 0; i < table->foreign_key_count; i++) {
        const struct foreign_key *key = table->foreign_keys[i];
        if (!key->from->listed || !key->to->listed)
            continue;
        if (key->from == table)
            VEC_PUSH(all, (struct relationship){.to_target = {key, true}, .to_one = true});
        if (key->to == table) {
            VEC_PUSH(all, (struct relationship){.to_target = {key, false}, .to_one = key->unique});
            add_through_junction(all, key);
        }
    }
}

static bool is_only_column(const struct column_list *columns, const char *name)
{
    return columns->count == 1 && strcmp(columns->items[0]->name, name) == 0;
}

static bool names_key(const struct foreign_key *key, const char *name)
{
    return strcmp(key->name, name) == 0 || is_only_column(&key->from_columns, name);
}

static bool fits_hint(const struct relationship *candidate, const char *hint)
{
    const struct foreign_key *key = candidate->to_target.key;
    if (candidate->to_junction.key)
        return strcmp(key->from->name, hint) == 0 || strcmp(key->name, hint) == 0;
    return names_key(key, hint) || is_only_column(&key->to_columns, hint);
}

/* Where a table refers to itself, its name means the children and the column's means the parent. */
static bool fits(const struct relationship *candidate, const struct node *embed)
{
    const struct hop *hop = &candidate->to_target;
    bool direct = !candidate->to_junction.key;
    bool to_own_parent = direct && hop->forward && hop->key->from == hop->key->to;
    if (!to_own_parent && strcmp(hop_target(hop)->name, embed->name) == 0)
        return !embed->hint || fits_hint(candidate, embed->hint);
    if (!direct || embed->hint)
        return false;
    if (hop->forward)
        return names_key(hop->key, embed->name);
    return hop->key->from != hop->key->to && strcmp(hop->key->name, embed->name) == 0;
}

static bool stays_in_schema(const struct relationship *candidate, const struct node *embed)
{
    return strcmp(hop_target(&candidate->to_target)->schema, embed->parent->table->schema) == 0;
}

/* A table in the parent's own schema hides its namesakes elsewhere. */
static void add_fitting(relationships *fitting, const relationships *all, const struct node *embed)
{
    VEC_EACH (candidate, all)
        if (fits(candidate, embed) && stays_in_schema(candidate, embed))
            VEC_PUSH(fitting, *candidate);
    if (fitting->count)
        return;
    VEC_EACH (candidate, all)
        if (fits(candidate, embed))
            VEC_PUSH(fitting, *candidate);
}

static bool refuse_unknown(struct query *query, const struct node *embed, const relationships *all)
{
    struct suggestion nearest = {.typed = embed->name};
    VEC_EACH (candidate, all)
        suggestion_offer(&nearest, hop_target(&candidate->to_target)->name);

    const char *hint = "only listed tables that a foreign key or a listed junction table leads to "
                       "can be embedded";
    if (nearest.best && strcmp(nearest.best, embed->name) != 0)
        hint = arena_printf(&query->arena, "did you mean \"%s\"?", nearest.best);
    return error_set(query->err, ERR_UNKNOWN_RELATIONSHIP, hint,
                     "could not find a relationship between \"%s\" and \"%s%s%s\"",
                     embed->parent->table->name, embed->name, embed->hint ? "!" : "",
                     embed->hint ? embed->hint : "");
}

/* The shortest hint that picks `choice` out: its junction's name, or its foreign key's. */
static const char *hint_for(const struct relationship *choice, const relationships *fitting)
{
    const struct foreign_key *key = choice->to_target.key;
    VEC_EACH (other, fitting)
        if (other != choice && fits_hint(other, key->from->name))
            return key->name;
    return choice->to_junction.key ? key->from->name : key->name;
}

static bool refuse_ambiguous(struct query *query, const struct node *embed,
                             const relationships *fitting)
{
    struct buf hint = {0};
    VEC_EACH (choice, fitting)
        buf_printf(&hint, "%s%s!%s", hint.len ? ", " : "write one of ",
                   hop_target(&choice->to_target)->name, hint_for(choice, fitting));
    error_fill(query->err, ERR_AMBIGUOUS_RELATIONSHIP, buf_str(&hint),
               "more than one relationship leads from \"%s\" to \"%s\"", embed->parent->table->name,
               embed->name);
    buf_fini(&hint);
    return false;
}

bool relationship_find(struct query *query, struct node *embed)
{
    relationships all = {0};
    relationships fitting = {0};
    add_all(&all, embed->parent->table);
    add_fitting(&fitting, &all, embed);

    bool found = fitting.count == 1;
    if (found) {
        embed->relationship = fitting.items[0];
        embed->table = hop_target(&embed->relationship.to_target);
    } else if (fitting.count) {
        refuse_ambiguous(query, embed, &fitting);
    } else {
        refuse_unknown(query, embed, &all);
    }
    VEC_FINI(&all);
    VEC_FINI(&fitting);
    return found;
}
